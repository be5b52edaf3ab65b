"""How far a fit is from a reference posterior, in function space."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ssdl_ppl._runtime import checks
from ssdl_ppl._runtime.types import TableLike
from ssdl_ppl.errors import ConvergenceWarning, InputError
from ssdl_ppl.posterior.posterior import Posterior
from ssdl_ppl.posterior.quantities import outputs_of
from ssdl_ppl.posterior.thinning import pooled

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_QUANTILES = (np.arange(200) + 0.5) / 200
"""The midpoint rule for the Wasserstein distance, an integral over the quantiles' levels."""


@dataclass(frozen=True, eq=False)
class Comparison:
    """The result of `compare`. Distances are in units of the reference's sd of f at each row.

    Attributes
    ----------
    mean_error : float
        The root mean square over rows of the difference between the means of f.
    sd_ratio : float
        The median over rows of the fit's sd of f over the reference's.
    wasserstein : float
        The mean over rows of the Wasserstein-1 distance between the two laws of f.
    noise_floor : float
        `mean_error` between two halves of the reference's chains. A smaller error means nothing.
    reference_converged : bool
    elbo_gap, elbo_gap_se : float
        log Z_α - ELBO, which is KL(fit ‖ posterior). NaN unless the fit is a guide, and log Z_α is
        known for its model and data.
    inclusion : DataFrame
        Each input's inclusion probability under the `fit` and the `reference`.
    rows : DataFrame
        The `mean`, `sd`, `reference_mean` and `reference_sd` of f at each row.

    Examples
    --------
    The methods' examples use this `comparison`.

    >>> import numpy as np
    >>> from ssdl_ppl import SparseBNN, compare, fit_mcmc, fit_svi
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(100, 3))
    >>> y = 2 * X[:, 0] - X[:, 1] + 0.5 * rng.normal(size=100)
    >>> model = SparseBNN(3, (), 2, likelihood_power=0.99)
    >>> fit = fit_svi(model, X, y, n_steps=1000, progress=False)
    >>> reference = fit_mcmc(model, X, y, n_warmup=200, n_draws=500, progress=False)
    >>> comparison = compare(fit, reference, X)
    >>> comparison.rows.shape, comparison.inclusion["reference"].round(1).tolist()
    ((100, 4), [1.0, 1.0, 0.0])
    """

    guide: str
    likelihood_power: float
    n_active: int
    seed: int | None
    mean_error: float
    sd_ratio: float
    wasserstein: float
    noise_floor: float
    reference_converged: bool
    elbo: float
    elbo_gap: float
    elbo_gap_se: float
    seconds: float
    reference_seconds: float
    inclusion: pd.DataFrame = field(repr=False)
    rows: pd.DataFrame = field(repr=False)

    @property
    def inclusion_error(self) -> float:
        """The largest difference in an input's inclusion probability."""
        return float((self.inclusion["fit"] - self.inclusion["reference"]).abs().max())

    def to_frame(self) -> pd.DataFrame:
        """The scalar attributes as a table.

        Returns
        -------
        DataFrame
            One row, ready for `pandas.concat`.

        Examples
        --------
        >>> comparison.to_frame()[["guide", "n_active"]].to_dict("records")
        [{'guide': 'moments/diagonal', 'n_active': 2}]
        """
        scalars = {name: x for name, x in vars(self).items() if not isinstance(x, pd.DataFrame)}
        return pd.DataFrame([scalars | {"inclusion_error": self.inclusion_error}])

    def plot(self) -> "Figure":
        """Draw the errors of the means, the ratios of the sds, and inclusion side by side.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> len(comparison.plot().axes)
        3
        """
        from ssdl_ppl.analysis.figures import plot_comparisons

        return plot_comparisons([self])


def compare(
    posterior: Posterior,
    reference: Posterior,
    X: TableLike,
    *,
    evidence: Posterior | None = None,
    n_draws: int = 8000,
    seed: int = 0,
    model_kwargs: Mapping[str, object] | None = None,
) -> Comparison:
    """Compare the laws of f at the rows of X. Weights are not compared: they are not identified.

    Parameters
    ----------
    posterior : Posterior
        The fit to assess.
    reference : Posterior
        Usually a result of `fit_mcmc` or `fit_smc`.
    X : array or DataFrame of shape (rows, features)
    evidence : Posterior, optional
        A result of `fit_smc`. It gives log Z_α for the ELBO gap, when the reference does not.
    n_draws : int
        The most draws of each posterior.
    seed : int
    model_kwargs : mapping, optional
        They replace the fits' where they belong to the rows, as group labels do.

    Returns
    -------
    Comparison

    Warns
    -----
    ConvergenceWarning
        If the reference has not converged.

    Examples
    --------
    >>> import numpy as np
    >>> from ssdl_ppl import SparseBNN, compare, fit_mcmc, fit_svi
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(100, 3))
    >>> y = 2 * X[:, 0] - X[:, 1] + 0.5 * rng.normal(size=100)
    >>> model = SparseBNN(3, (), 2, likelihood_power=0.99)
    >>> fit = fit_svi(model, X, y, n_steps=1000, progress=False)
    >>> reference = fit_mcmc(model, X, y, n_warmup=200, n_draws=500, progress=False)
    >>> comparison = compare(fit, reference, X)
    >>> comparison.mean_error < 0.3, 0.8 < comparison.sd_ratio < 1.2
    (True, True)
    """
    for name, value in (("posterior", posterior), ("reference", reference)):
        if not isinstance(value, Posterior):
            raise InputError(f"{name} must be a result of a fitter or as_posterior, not {value!r}.")
    if problem := reference.convergence_problem():
        warnings.warn(f"The reference is unreliable. {problem}", ConvergenceWarning, stacklevel=2)
    n_draws = checks.whole_number("n_draws", n_draws, minimum=4)
    ours, theirs = (_outputs(p, X, n_draws, seed, model_kwargs) for p in (posterior, reference))
    if ours.shape[2:] != theirs.shape[2:]:
        raise InputError(
            f"The two models' f differ in size: {ours.shape[2]} and {theirs.shape[2]}."
        )
    # Halves are groups of chains, or the two ends of a single one.
    halves = np.array_split(theirs if len(theirs) > 1 else theirs[0][:, None], 2)
    ours, theirs = (x.reshape(-1, x.shape[-1]) for x in (ours, theirs))
    # A row at which the reference is certain has no scale, and is left out.
    scale = np.where(theirs.std(0) > 0, theirs.std(0), np.nan)

    def mean_error(difference: np.ndarray) -> float:
        return float(np.sqrt(np.nanmean((difference / scale) ** 2)))

    differences = np.quantile(ours, _QUANTILES, 0) - np.quantile(theirs, _QUANTILES, 0)
    transport = np.abs(differences).mean(0)
    gap, gap_se = _elbo_gap(posterior, evidence or reference)
    inclusion = {"fit": posterior.feature_inclusion, "reference": reference.feature_inclusion}
    names = [f"x{j}" for j in range(len(inclusion["fit"]))]
    if len(columns := getattr(X, "columns", ())) == len(names):
        names = list(map(str, columns))
    moments = {
        "mean": ours.mean(0),
        "sd": ours.std(0),
        "reference_mean": theirs.mean(0),
        "reference_sd": theirs.std(0),
    }
    return Comparison(
        guide=posterior.label,
        likelihood_power=round(posterior.likelihood_power(posterior.context.blank_problem()), 6),
        n_active=sum(network.n_active for network in posterior.structure.networks),
        seed=posterior.seed,
        mean_error=mean_error(ours.mean(0) - theirs.mean(0)),
        sd_ratio=float(np.nanmedian(ours.std(0) / scale)),
        wasserstein=float(np.nanmean(transport / scale)),
        noise_floor=mean_error(halves[0].mean((0, 1)) - halves[1].mean((0, 1))),
        reference_converged=problem is None,
        elbo=getattr(posterior, "elbo", math.nan),
        elbo_gap=gap,
        elbo_gap_se=gap_se,
        seconds=posterior.seconds,
        reference_seconds=reference.seconds,
        inclusion=pd.DataFrame(inclusion, pd.Index(names, name="input")),
        rows=pd.DataFrame(moments),
    )


def _outputs(
    posterior: Posterior,
    X: TableLike,
    n_draws: int,
    seed: int,
    model_kwargs: Mapping[str, object] | None,
) -> np.ndarray:
    """f, of shape (chains, draws, rows × outputs)."""
    n_chains = posterior.source.n_chains
    draws, _ = posterior.chains(-(-n_draws // n_chains), seed)
    f = posterior.evaluate(outputs_of, posterior.problem(X, None, model_kwargs), pooled(draws))
    return f.reshape(n_chains, len(f) // n_chains, -1)


def _elbo_gap(posterior: Posterior, evidence: Posterior) -> tuple[float, float]:
    is_same_problem = (
        posterior.model == evidence.model
        and posterior.context.data_hash == evidence.context.data_hash
    )
    if not (is_same_problem and hasattr(posterior, "elbo") and hasattr(evidence, "log_evidence")):
        return math.nan, math.nan
    error = math.hypot(evidence.log_evidence_se, posterior.elbo_se)
    return evidence.log_evidence - posterior.elbo, error
