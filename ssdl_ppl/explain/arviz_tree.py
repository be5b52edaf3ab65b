"""A fit's chains as an ArviZ tree, in the user's units."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from ssdl_ppl._runtime.own_warnings import warn
from ssdl_ppl.errors import TemperingWarning
from ssdl_ppl.explain.fitted import Fitted
from ssdl_ppl.posterior.arviz_export import Variable, datatree
from ssdl_ppl.posterior.posterior import bnn_of
from ssdl_ppl.posterior.predictive import Mixture
from ssdl_ppl.tables.design import Design

if TYPE_CHECKING:
    from xarray import DataTree

_DIMS = ("chain", "draw", "row", "label")


def tree_of(
    fitted: Fitted,
    codes: np.ndarray,
    X: Design,
    y: np.ndarray | None,
    n_draws: int,
    seed: int,
) -> "DataTree":
    target, encoding = fitted.target, fitted.inputs.encoding
    if np.ptp(fitted.mixture.weights) > 0:  # Such members cannot stand as chains.
        mixture, members = fitted.mixture.resampled(n_draws, np.random.default_rng(seed))
        order = np.random.default_rng(seed).permutation(n_draws)[None]
    else:
        mixture, members, order = Mixture.of_chains(fitted.posteriors, n_draws, seed)

    def drawn(values: np.ndarray) -> Variable:
        return _DIMS[: values.ndim + 1], np.swapaxes(values, 0, 1)[order]

    f, log_likelihood, replicates = target.expected(mixture, X), None, None
    coords: dict[str, ArrayLike] = {"feature": encoding.names}
    if target.labels is None:
        f = f[..., 0]
    else:
        coords["label"] = target.labels.astype(str)
    if fitted.law.has_density:
        density, new_y = target.per_draw(mixture, X, np.ones(len(X)) if y is None else y, seed)
        log_likelihood = None if y is None else drawn(density)
        # ArviZ tells a discrete target by its dtype.
        if fitted.law.target in ("label", "count"):
            new_y, y = new_y.astype(int), y if y is None or (y % 1).any() else y.astype(int)
        replicates = drawn(new_y)
    # Censored times come with their events.
    y, event = y.T[:2] if y is not None and y.ndim == 2 else (y, None)
    method, power = fitted.diagnostics.method, bnn_of(fitted.posteriors[0]).likelihood_power
    if log_likelihood is not None and power != 1:
        warn(
            f"The likelihood is tempered (α = {power:g}), so arviz.loo and plot_loo_pit are "
            "wrong on this tree. Score held-out rows, or fit with likelihood_power=1.",
            TemperingWarning,
        )
    variables = {"f": drawn(f), "member": (_DIMS[:2], members[order])}
    rows = encoding.design(codes), y, log_likelihood, replicates
    return datatree(variables, coords, *rows, method=method, likelihood_power=power, event=event)
