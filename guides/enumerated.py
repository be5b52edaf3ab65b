"""The enumerated guide: a probability and a slab for every mask, which gives the tightest ELBO.

NumPyro's SVI trains it too, but `fit_svi` keeps each mask's best slab from several starts.
"""

from problem import X, model, report, y

from ssdl_ppl import SpikeSlabGuide, fit_svi

guide = SpikeSlabGuide(model, mask="enumerated", covariance="full")
result = report(fit_svi(model, X, y, guide=guide, n_starts=4))
