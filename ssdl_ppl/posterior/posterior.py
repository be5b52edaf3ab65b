"""The result of every fitter."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, cast

import jax
import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logsumexp

from ssdl_ppl._runtime import checks
from ssdl_ppl._runtime.fingerprints import digest_of
from ssdl_ppl._runtime.own_warnings import warn
from ssdl_ppl._runtime.types import Model, Record, Sites, TableLike
from ssdl_ppl.errors import TemperingWarning
from ssdl_ppl.io import storage
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.models.columns import Names, in_order, names_of
from ssdl_ppl.models.problem import Problem
from ssdl_ppl.models.site_checks import check_reach
from ssdl_ppl.models.structure import Structure
from ssdl_ppl.posterior.arviz_export import tree_of
from ssdl_ppl.posterior.context import FitContext
from ssdl_ppl.posterior.diagnostics import Diagnostics
from ssdl_ppl.posterior.identity import Identity
from ssdl_ppl.posterior.quantities import (
    log_likelihood_of,
    outputs_of,
    powers_of,
)
from ssdl_ppl.posterior.reports import ELBOReport, EvidenceReport
from ssdl_ppl.posterior.source import DrawSource

if TYPE_CHECKING:
    from xarray import DataTree


@dataclass(eq=False, repr=False)
class Posterior(ABC):
    """A fitted posterior, whose draws come from a guide or from a sampler's store.

    With several networks, coefficients are joined in the order of the calls. After a fit to a
    DataFrame, a DataFrame's columns are matched by name, and an array's by position. Each fitter
    returns a subclass with what else it knows, such as an `elbo` or `diagnostics`.

    Attributes
    ----------
    model : callable
        The NumPyro model that was fitted.
    inclusion_probability : array of shape (T,)
    feature_inclusion : array of shape (features,)
        The probabilities that each coefficient is active, and that each input is used.

    Examples
    --------
    The methods' examples use this `posterior`, `X` and `y`.

    >>> import numpy as np
    >>> from ssdl_ppl import SparseBNN, fit_svi
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(100, 3))
    >>> y = 2 * X[:, 0] - X[:, 1] + 0.5 * rng.normal(size=100)
    >>> model = SparseBNN(3, (), 2, likelihood_power=1.0)
    >>> posterior = fit_svi(model, X, y, n_steps=1000, progress=False)
    >>> posterior.inclusion_probability.round(1).tolist()
    [1.0, 1.0, 0.0, 0.0]
    >>> posterior.feature_inclusion.round(1).tolist()
    [1.0, 1.0, 0.0]
    """

    context: FitContext
    source: DrawSource
    report: ELBOReport | Diagnostics | EvidenceReport
    seed: int | None = None
    seconds: float = math.nan
    start: "Posterior | None" = None
    """The guide that the draws began from, where it was kept."""

    def __repr__(self) -> str:
        return f"Posterior({self.label}, {self.report})"

    @property
    def model(self) -> Model:
        return self.context.model

    @property
    def structure(self) -> Structure:
        return self.source.structure

    @property
    @abstractmethod
    def kind(self) -> str:
        """As a saved file names it."""

    @property
    def label(self) -> str:
        """The method, for tables and legends."""
        return self.kind

    def convergence_problem(self) -> str | None:
        """Why the fit may not have converged.

        Returns
        -------
        str or None
            The text of its `ConvergenceWarning`, or None if nothing suggests a problem.

        Examples
        --------
        >>> print(posterior.convergence_problem())
        None
        """
        return self.report.convergence_problem()

    def sample(self, n_draws: int, seed: int = 0) -> Sites:
        """Joint draws of every latent site, and of the deterministic ones that do not read X or y.

        Parameters
        ----------
        n_draws : int
        seed : int

        Returns
        -------
        dict of arrays
            By the site's name, each with the draws on its first axis, and then the site's shape.

        Examples
        --------
        >>> {name: values.shape for name, values in posterior.sample(5).items()}
        {'mask': (5, 4), 'slab': (5, 4), 'noise_sd': (5,)}
        """
        sites = self._latents(n_draws, seed)
        return sites | self.free_of_data(sites)

    def _latents(self, n_draws: int, seed: int) -> Sites:
        n_draws = checks.whole_number("n_draws", n_draws)
        return self.source.draw(np.random.default_rng(seed), n_draws)

    def free_of_data(self, sites: Sites) -> Sites:
        """The deterministic sites that stay the same when X and y are unknown."""
        if type(self.model) is SparseBNN or self.context.has_changed():
            return {}
        blank = self.context.blank_problem().current()
        y, is_real = blank.targets, blank.targets.dtype.kind == "f"
        problems = [replace(blank, X=blank.X + x, y=y + x if is_real else y) for x in (1.0, np.nan)]
        first = {name: values[:1] for name, values in sites.items()}
        known, unknown = (self.source.deterministic(own, first) for own in problems)
        if not (names := [name for name in known if np.array_equal(known[name], unknown[name])]):
            return {}
        found = self.source.deterministic(problems[0], sites)
        return {name: found[name] for name in names}

    def sample_coefficients(self, n_draws: int, seed: int = 0) -> np.ndarray:
        """Draws of θ, in which the inactive coefficients are 0.

        They include any learned scale and gate, so those behind a closed gate are 0.

        Parameters
        ----------
        n_draws : int
        seed : int

        Returns
        -------
        array of shape (n_draws, T)

        Examples
        --------
        >>> posterior.sample_coefficients(100).mean(0).round().astype(int).tolist()
        [2, -1, 0, 0]
        """
        sites = self._latents(n_draws, seed)
        return np.hstack([network.coefficients(sites) for network in self.structure.networks])

    def sample_outputs(
        self,
        X: TableLike,
        n_draws: int,
        seed: int = 0,
        *,
        model_kwargs: Mapping[str, object] | None = None,
    ) -> np.ndarray:
        """Draws of f: the model's site `f`, or its network's output.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)
        n_draws : int
        seed : int
        model_kwargs : mapping, optional
            They replace the fit's. On other rows, those with an entry for each row are required.

        Returns
        -------
        array of shape (n_draws, rows)
            Several outputs add a last axis.

        Examples
        --------
        >>> posterior.sample_outputs(X, 5).shape
        (5, 100)
        """
        problem = self.problem(X, None, model_kwargs)
        return self.source.evaluate(outputs_of, problem, self._latents(n_draws, seed))

    def log_predictive_density(
        self,
        X: TableLike,
        y: ArrayLike,
        *,
        n_draws: int = 1000,
        seed: int = 0,
        model_kwargs: Mapping[str, object] | None = None,
    ) -> np.ndarray:
        """log E p(y | x, θ) for each row, with the untempered likelihood.

        It includes each `numpyro.factor` of the rows, such as a term for censored ones.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)
        y : array of shape (rows,)
        n_draws : int
            Of θ, for the expectation.
        seed : int
        model_kwargs : mapping, optional
            They replace the fit's. On other rows, those with an entry for each row are required.

        Returns
        -------
        array of shape (rows,)

        Examples
        --------
        >>> near, far = posterior.log_predictive_density([[1, 0, 0], [1, 0, 0]], [2.0, 4.0])
        >>> bool(near > far)
        True
        """
        problem = self.problem(X, y, model_kwargs)
        checks.targets(problem.y, problem.n_rows)
        sizes = self.source.block_sizes(checks.whole_number("n_draws", n_draws), problem.n_rows)
        rng, problem = np.random.default_rng(seed), jax.device_put(problem)
        blocks = (self.source.draw(rng, size, whole_slab=False) for size in sizes)
        sums = [
            logsumexp(self.source.evaluate(log_likelihood_of, problem, sites), 0)
            for sites in blocks
        ]
        return logsumexp(sums, 0) - math.log(n_draws)

    @property
    def inclusion_probability(self) -> np.ndarray:
        """Each coefficient's probability of being active, of shape (T,). A guide's is exact."""
        return self.source.inclusion_probability

    @property
    def feature_inclusion(self) -> np.ndarray:
        """Each input's probability of being joined to an output by active weights and an open gate.

        It says whether an input is used, not how much it matters.
        """
        return self.source.feature_inclusion

    def chains(self, n_draws: int | None = None, seed: int = 0) -> tuple[Sites, Sites]:
        """The draws in their chains' order. A guide has one chain.

        Parameters
        ----------
        n_draws : int, optional
            The most for each chain. By default a sampler gives all it holds, and a guide 1,000.
        seed : int

        Returns
        -------
        draws, sample_stats : dicts of arrays with leading axes (chain, draw)
            The latent sites, and the sampler's statistics, of which a guide has none.

        Examples
        --------
        >>> draws, sample_stats = posterior.chains(5)
        >>> draws["mask"].shape, sample_stats
        ((1, 5, 4), {})
        """
        n_draws = None if n_draws is None else checks.whole_number("n_draws", n_draws)
        return self.source.chains(n_draws, seed)

    def to_arviz(
        self,
        X: TableLike,
        y: ArrayLike | None = None,
        *,
        n_draws: int | None = None,
        seed: int = 0,
        model_kwargs: Mapping[str, object] | None = None,
    ) -> "DataTree":
        """The draws, f, the untempered log-likelihood, replicates of y and the data, for ArviZ.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)
        y : array of shape (rows,), optional
            Without it, as on a grid, there is no log-likelihood and the observed y is all NaN.
        n_draws : int, optional
            The most for each chain. By default a sampler gives all it holds, and a guide 1,000.
        seed : int
        model_kwargs : mapping, optional
            They replace the fit's where they belong to the rows, as group labels do.

        Returns
        -------
        xarray.DataTree
            That of a Gibbs posterior has no log-likelihood and no replicates.

        Warns
        -----
        TemperingWarning
            If α is not 1 and y is given, because `arviz.loo` is then wrong. Use `ssdl_ppl.loo`.

        Examples
        --------
        >>> tree = posterior.to_arviz(X, y, n_draws=5)
        >>> tree["log_likelihood"]["y"].shape, tree["posterior"]["theta"].dims
        ((1, 5, 100), ('chain', 'draw', 'coefficient'))
        """
        self.context.refuse_if_changed()
        problem = self.problem(X, y, model_kwargs)
        names = names_of(in_order(X, self.context.columns)) or self.context.columns
        tree = self.tree(problem, names, n_draws, seed)
        if "log_likelihood" in tree.children and (power := self.likelihood_power(problem)) != 1:
            warn(
                f"The likelihood is tempered (α = {power:g}), so arviz.loo and plot_loo_pit are "
                "wrong on this tree. Use ssdl_ppl.loo, and pass its results to arviz.compare.",
                TemperingWarning,
            )
        return tree

    def tree(self, problem: Problem, columns: Names, n_draws: int | None, seed: int) -> "DataTree":
        about = self.context, self.kind, self.identity()
        return tree_of(self.source, self.chains(n_draws, seed), problem, columns, seed, *about)

    def likelihood_power(self, problem: Problem) -> float:
        """α, as the model applies it to its target. With row weights, the farthest from 1."""
        if not self.structure.has_density:
            return getattr(self.model, "likelihood_power", 1.0)
        powers = self.source.evaluate(powers_of, problem, self._latents(1, 0)).ravel()
        return float(powers[np.abs(powers - 1).argmax()])

    def identity(self) -> Identity:
        """The α, model and training data that it was fitted with."""
        if type(self.model) is SparseBNN:
            return Identity.of(self.context, self.model.likelihood_power)
        if self.context.has_changed():
            name = f"an earlier model#{digest_of(self.context.code_digests)[:6]}"
            return replace(Identity.of(self.context, math.nan), model={"model": name})
        blank = self.context.blank_problem().current()
        return Identity.of(self.context, self.likelihood_power(blank))

    def save(self, path: storage.PathLike) -> None:
        """Write one file, which `ssdl_ppl.load` opens.

        Parameters
        ----------
        path : str or path

        Examples
        --------
        >>> import tempfile
        >>> from ssdl_ppl import load
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     posterior.save(f"{folder}/fit.ssdl")
        ...     loaded = load(f"{folder}/fit.ssdl")
        >>> loaded.elbo == posterior.elbo
        True
        """
        storage.write(path, self.kind, self.to_record())

    def problem(
        self, X: TableLike, y: ArrayLike | None, model_kwargs: Mapping[str, object] | None
    ) -> Problem:
        """The fit's model on other data."""
        problem = self.context.problem(X, y, model_kwargs or {})
        fitted = self.context.model_kwargs.items()
        signed = [name for name, x in fitted if isinstance(x, np.ndarray) and (x < 0).any()]
        labels = [name for name in problem.arrays if name not in signed]
        check_reach(problem, self.structure, self.source.params, labels)
        return problem

    def to_record(self) -> Record:
        record = {"setting": self.context.to_record(), "seed": self.seed, "seconds": self.seconds}
        record |= self.source.to_record() | self.report.to_record()
        return record | {"variational": self.start and self.start.to_record()}


def bnn_of(posterior: Posterior) -> SparseBNN:
    """The model of a fit that is known to be of a `SparseBNN`, as an estimator's members are."""
    return cast(SparseBNN, posterior.model)
