"""How far a fit is from a reference posterior, in function space."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ssdl_ppl._runtime import checks
from ssdl_ppl._runtime.own_warnings import warn
from ssdl_ppl._runtime.types import Record, Sites, TableLike
from ssdl_ppl.analysis.function_draws import FunctionDraws
from ssdl_ppl.analysis.sources import N_DRAWS, Fit, draws_of
from ssdl_ppl.errors import ConvergenceWarning, InputError, MismatchWarning
from ssdl_ppl.posterior.results import SMCPosterior

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_QUANTILES = (np.arange(200) + 0.5) / 200
"""The midpoint rule for the Wasserstein distance, an integral over the quantiles' levels."""

_N_WORST_ROWS = 5
"""Listed for each of the two measures."""


@dataclass(frozen=True, eq=False)
class Comparison:
    """The result of `compare`. Distances are in units of the reference's sd of f at each row.

    Attributes
    ----------
    mean_error : float
        The root mean square over rows of the difference between the means of f.
    worst_mean_error : float
        The largest such difference, which is at the position `worst_mean_row` of X.
    sd_ratio : float
        The median over rows of the fit's sd of f over the reference's.
    worst_sd_ratio : float
        The smallest such ratio, which is at the position `worst_sd_row` of X.
    wasserstein : float
        The mean over rows of the Wasserstein-1 distance between the two laws of f.
    worst_site : str or None
        Of the other sites that both sides have, the one with the smallest ratio of sds.
    site_mean_error, site_sd_ratio : float
        The largest `worst_mean_error` and the smallest `worst_sd_ratio` of those sites, or NaN.
    noise_floor : float
        The `mean_error` that the Monte Carlo noise of both sides would give on its own, as a root
        mean square over repeated draws. An error of about this size means nothing.
    converged, reference_converged : bool
        Our fitters' own verdicts. Other draws are judged by the R-hat and ESS of f at X, and by
        their divergences.
    mismatch : str or None
        How the two differ in α, model or training data, as far as both are known.
    elbo_gap, elbo_gap_se : float
        log Z_α - ELBO, which is KL(fit ‖ posterior). NaN unless the fit is a guide, and log Z_α is
        known for its model and data.
    inclusion : DataFrame
        Each input's inclusion probability under the `fit` and the `reference`, or NaN.
    sites : DataFrame
        A row for each of those sites, with the first four measures over its entries.
    rows : DataFrame
        The `mean`, `sd`, `reference_mean` and `reference_sd` of f at each row.
    worst_rows : DataFrame
        The five of those with the smallest `sd_ratio` and the five with the largest `error`.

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
    n_active: int | None
    seed: int | None
    mean_error: float
    worst_mean_error: float
    worst_mean_row: int
    sd_ratio: float
    worst_sd_ratio: float
    worst_sd_row: int
    wasserstein: float
    worst_site: str | None
    site_mean_error: float
    site_sd_ratio: float
    noise_floor: float
    converged: bool
    reference_converged: bool
    mismatch: str | None
    elbo: float
    elbo_gap: float
    elbo_gap_se: float
    seconds: float
    reference_seconds: float
    inclusion: pd.DataFrame = field(repr=False)
    sites: pd.DataFrame = field(repr=False)
    rows: pd.DataFrame = field(repr=False)
    worst_rows: pd.DataFrame = field(repr=False)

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
        return pd.DataFrame([self.to_record()])

    def to_record(self) -> Record:
        return {name: getattr(self, name) for name in COLUMNS}

    def plot(self) -> "Figure":
        """Draw the errors of the means, the ratios of the sds, and inclusion side by side.

        The worst rows are ringed. Inclusion is left out if neither side has it.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> len(comparison.plot().axes)
        3
        """
        from ssdl_ppl.analysis.figures import plot_comparisons

        return plot_comparisons([vars(self)])


COLUMNS = (*(part.name for part in fields(Comparison) if part.repr), "inclusion_error")
"""Those of `Comparison.to_frame`."""


def compare(
    posterior: Fit,
    reference: Fit,
    X: TableLike,
    *,
    evidence: SMCPosterior | None = None,
    n_draws: int = N_DRAWS,
    seed: int = 0,
    model_kwargs: Mapping[str, object] | None = None,
) -> Comparison:
    """Compare the laws of f at the rows of X, and those of every site outside the networks.

    A network's weights are not compared, since they are not identified.

    Parameters
    ----------
    posterior, reference : Posterior, numpyro.infer.MCMC, DataTree or array
        The fit to assess, and usually a result of `fit_mcmc` or `fit_smc`. The model of an `MCMC`
        is run again at X, and its f is the site `f`, or else its one sparse network's output, or
        else the centre of a normal or Student's t target. A tree must have `f` at the rows of X.
        An array is (draws, rows) or (chains, draws, rows), and several outputs add a last axis.
    X : array or DataFrame of shape (rows, features)
    evidence : SMCPosterior, optional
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
    MismatchWarning
        If the two are known to differ in α, model or training data.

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
    if evidence is not None and not isinstance(evidence, SMCPosterior):
        raise InputError(f"evidence must be a result of fit_smc, not {type(evidence).__name__}.")
    ours = draws_of(posterior, "posterior", X, n_draws, seed, model_kwargs)
    theirs = draws_of(reference, "reference", X, n_draws, seed, model_kwargs)
    result = compare_draws(ours, theirs, X, evidence)
    if problem := theirs.convergence_problem:
        warn(f"The reference is unreliable. {problem}", ConvergenceWarning)
    if result.mismatch:
        message = (
            f"The fit and the reference differ in {result.mismatch}, so even an exact fit would "
            "show an error."
        )
        warn(message, MismatchWarning)
    return result


def compare_draws(
    fit: FunctionDraws, reference: FunctionDraws, X: TableLike, evidence: SMCPosterior | None = None
) -> Comparison:
    if (n_outputs := fit.f.shape[3]) != reference.f.shape[3]:
        raise InputError(
            f"The two models' f differ in size: {n_outputs} and {reference.f.shape[3]} output(s)."
        )
    ours, theirs = fit.pooled, reference.pooled
    if not (varies := np.ptp(theirs, axis=0) > 0).any():
        raise InputError("The reference's draws of f are all the same, so they give no scale.")
    rows = pd.DataFrame(
        {
            "mean": ours.mean(0),
            "sd": ours.std(0),
            "reference_mean": theirs.mean(0),
            "reference_sd": theirs.std(0),
        }
    )
    # A row at which the reference is certain has no scale. pandas leaves its NaN out.
    scale = rows["reference_sd"].where(varies)
    errors, ratios = (rows["mean"] - rows["reference_mean"]) / scale, rows["sd"] / scale
    differences = np.quantile(ours, _QUANTILES, 0) - np.quantile(theirs, _QUANTILES, 0)
    noise = (fit.variance_of_mean + reference.variance_of_mean) / scale**2
    gap, gap_se = _elbo_gap(fit, evidence or reference)
    sites = _site_table(fit.sites, reference.sites)
    return Comparison(
        guide=fit.label,
        likelihood_power=fit.identity.likelihood_power,
        n_active=fit.n_active,
        seed=fit.seed,
        mean_error=math.sqrt((errors**2).mean()),
        worst_mean_error=float(errors.abs().max()),
        worst_mean_row=int(errors.abs().idxmax()) // n_outputs,
        sd_ratio=float(ratios.median()),
        worst_sd_ratio=float(ratios.min()),
        worst_sd_row=int(ratios.idxmin()) // n_outputs,
        wasserstein=float((np.abs(differences).mean(0) / scale).mean()),
        worst_site=str(sites["worst_sd_ratio"].idxmin()) if len(sites) else None,
        site_mean_error=float(sites["worst_mean_error"].max()),
        site_sd_ratio=float(sites["worst_sd_ratio"].min()),
        sites=sites,
        noise_floor=math.sqrt(noise.mean()),
        converged=fit.convergence_problem is None,
        reference_converged=reference.convergence_problem is None,
        mismatch="; ".join(fit.identity.differences(reference.identity)) or None,
        elbo=fit.elbo,
        elbo_gap=gap,
        elbo_gap_se=gap_se,
        seconds=fit.seconds,
        reference_seconds=reference.seconds,
        inclusion=_inclusion(fit.inclusion, reference.inclusion, X),
        rows=rows,
        worst_rows=_worst_rows(rows.assign(error=errors, sd_ratio=ratios), n_outputs),
    )


def _site_table(fit: Sites, reference: Sites) -> pd.DataFrame:
    """An entry at which the reference is certain has no scale, and is left out."""
    found = {}
    for name, ours in fit.items():
        theirs = reference.get(name)
        if theirs is not None and theirs.shape[1:] == ours.shape[1:]:
            ours, theirs = (x.reshape(len(x), -1).astype(float) for x in (ours, theirs))
            if (varies := np.ptp(theirs, axis=0) > 0).any():
                ours, theirs = ours[:, varies], theirs[:, varies]
                errors = np.abs(ours.mean(0) - theirs.mean(0)) / theirs.std(0)
                ratios = ours.std(0) / theirs.std(0)
                found[name] = (
                    np.sqrt(np.mean(errors**2)),
                    errors.max(),
                    np.median(ratios),
                    ratios.min(),
                )
    columns = ["mean_error", "worst_mean_error", "sd_ratio", "worst_sd_ratio"]
    return pd.DataFrame(list(found.values()), pd.Index(list(found), name="site"), columns, float)


def _worst_rows(rows: pd.DataFrame, n_outputs: int) -> pd.DataFrame:
    rows = rows.dropna()
    narrowest = rows["sd_ratio"].nsmallest(_N_WORST_ROWS).index
    furthest = rows["error"].abs().nlargest(_N_WORST_ROWS).index
    worst = rows.loc[narrowest.union(furthest)].sort_values("sd_ratio")
    if n_outputs > 1:
        worst.insert(0, "output", worst.index % n_outputs)
    return worst.set_axis(pd.Index(worst.index // n_outputs, name="row"))


def _inclusion(fit: np.ndarray | None, reference: np.ndarray | None, X: TableLike) -> pd.DataFrame:
    """NaN for a side that has none, or whose network takes other inputs than the fit's."""
    n_inputs = next((len(x) for x in (fit, reference) if x is not None), np.shape(X)[1])
    names = [f"x{j}" for j in range(n_inputs)]
    if len(columns := getattr(checks.as_pandas(X), "columns", ())) == n_inputs:
        names = list(map(str, columns))
    sides = {"fit": fit, "reference": reference}
    known = {side: x for side, x in sides.items() if x is not None and len(x) == n_inputs}
    return pd.DataFrame(known, pd.Index(names, name="input")).reindex(columns=list(sides))


def _elbo_gap(fit: FunctionDraws, evidence: SMCPosterior | FunctionDraws) -> tuple[float, float]:
    identity = evidence.identity() if isinstance(evidence, SMCPosterior) else evidence.identity
    if identity != fit.identity:
        return math.nan, math.nan
    return evidence.log_evidence - fit.elbo, math.hypot(evidence.log_evidence_se, fit.elbo_se)
