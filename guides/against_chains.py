"""Guides against 1, 4 and 16 chains, on the default's own model and the diabetes table.

It writes effort.png. `ssdl compare --default-model` does the same for a table of yours.
"""

import sys

from sklearn.datasets import load_diabetes

from ssdl_ppl import SparseBNNRegressor
from ssdl_ppl.estimators.effort import error_against_time, plot_error_against_time

X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
small = {"hidden": (2,), "n_steps": 1000} if "--quick" in sys.argv else {}
table = error_against_time(SparseBNNRegressor(**small), X, y)
print(table.attrs["reference"], table.round(2).to_string(index=False), sep="\n")
plot_error_against_time(table).savefig("effort.png", dpi=100)
