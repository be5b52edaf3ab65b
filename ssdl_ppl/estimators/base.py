"""What the sparse estimators share: parameters, members, inclusion and saving."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from ssdl_ppl._runtime import checks, limits, own_warnings
from ssdl_ppl._runtime.types import TableLike
from ssdl_ppl.errors import ConvergenceWarning, DataWarning, InputError
from ssdl_ppl.estimators.defaults import Auto, is_papers, model_for, n_members_of, papers_params
from ssdl_ppl.estimators.exporting import Exporting
from ssdl_ppl.estimators.members import MemberFitter, diagnose
from ssdl_ppl.estimators.tabular import RandomStateLike
from ssdl_ppl.estimators.training import Split, Training
from ssdl_ppl.explain.sketch import Sketch
from ssdl_ppl.io import storage
from ssdl_ppl.likelihoods import Likelihood
from ssdl_ppl.models.activations import Activation
from ssdl_ppl.models.levels import LevelEffects
from ssdl_ppl.models.row_arguments import RowArguments
from ssdl_ppl.models.slabs.base import Slab
from ssdl_ppl.pac_bayes.certificate import Bound
from ssdl_ppl.pac_bayes.losses import CertifiedLoss, ClippedSquaredLoss, ZeroOneLoss
from ssdl_ppl.pac_bayes.network_certificate import certify_network
from ssdl_ppl.posterior.diagnostics import (
    INCLUSION_PRECISION,
    Diagnostics,
    enough_chains,
    standard_errors,
)
from ssdl_ppl.posterior.posterior import Posterior
from ssdl_ppl.posterior.predictive import Mixture
from ssdl_ppl.posterior.records import posterior_from_record
from ssdl_ppl.tables import data_warnings
from ssdl_ppl.tables.imputation import Imputation
from ssdl_ppl.tables.inputs import Inputs
from ssdl_ppl.tables.weights import repeated, weighting_of

_MOST_DISCRETE_VALUES = 20
"""Of a target. With more, different rows seldom agree in it and in every input."""


class SparseEstimator(Exporting):
    certified_loss_: CertifiedLoss | None
    _path: list[dict[str, float]]

    def __init__(
        self,
        hidden: Sequence[int] | Auto = "auto",
        n_active: int | Auto = "auto",
        *,
        likelihood_power: float = 0.99,
        slab: Slab | None = None,
        activation: Activation = "auto",
        likelihood: Likelihood | None = None,
        method: str = "auto",
        n_members: int | Auto = "auto",
        n_steps: int = 6000,
        mcmc_options: dict[str, object] | None = None,
        random_state: RandomStateLike = None,
        n_jobs: int | None = None,
        verbose: bool | None = None,
        repeats: str = "keep",
        weighting: str = "auto",
        precision: float = 0.25,
    ) -> None:
        self.hidden = hidden
        self.n_active = n_active
        self.likelihood_power = likelihood_power
        self.slab = slab
        self.activation = activation
        self.likelihood = likelihood
        self.method = method
        self.n_members = n_members
        self.n_steps = n_steps
        self.mcmc_options = mcmc_options
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.repeats = repeats
        self.weighting = weighting
        self.precision = precision

    def _screened(
        self, X: TableLike, y: ArrayLike, groups: ArrayLike | None, given: RowArguments
    ) -> Training:
        """The arguments of `fit`, checked, with the weights as counts of rows."""
        weighting_of(None, self.weighting)
        if checks.one_of("repeats", self.repeats, ("keep", "drop")) == "drop":
            with own_warnings.held_back(DataWarning):
                whole = self._training(X, y, groups, given)
            is_first = whole.is_kept.copy()
            is_first[whole.is_kept] = ~whole.is_copy
            weights = 1 if given.sample_weight is None else np.ravel(given.sample_weight)
            given = given._replace(sample_weight=np.where(is_first, weights, 0))
        is_robust = not is_papers(self.get_params(deep=False))
        training = self._training(
            X, y, groups, given, is_robust=is_robust, weighting=self.weighting
        )
        if (ranges := training.inputs.ranges) is not None:
            plain = training.inputs.encoding.plain
            names = [training.inputs.names[j] for j in plain]
            is_outlier = ranges.is_gross_outlier(training.codes[:, plain])
            data_warnings.of_outlying_inputs(is_outlier, names, training.labels)
        return training

    def _fit_members(self, training: Training, y: np.ndarray, likelihood: Likelihood) -> None:
        """`y` is the target as the likelihood reads it."""
        if likelihood.target not in ("label", "count") and _is_continuous(training.y):
            advice = "Each counts as evidence; if they were pasted by mistake, set repeats='drop'."
            data_warnings.of_copies(training.is_copy.sum(), advice)
        X, params = training.inputs.standardised(training.codes), self.get_params(deep=False)
        levels = LevelEffects.if_any(training.inputs.encoding.n_effects)
        precision = checks.positive_number("precision", self.precision)
        total = len(repeated(y, training.weights))
        model = model_for(params, len(y), total, training.inputs.owners, likelihood, levels)
        n_steps, seed = limits.effort("n_steps", self.n_steps, "steps"), self._seed()
        options = self.mcmc_options or {}
        fitter = MemberFitter(
            model, X, y, training.given, n_steps, options, self.n_jobs, self._show
        )
        posteriors = fitter.fit(self.method, n_members_of(params), precision, seed)
        self._learn_inputs(training)
        self._adopt(posteriors, Mixture.of(posteriors, seed))
        if (ranges := self._inputs.ranges) is not None:
            self._imputation = Imputation.of(
                self._inputs.encoding,
                ranges,
                training.codes,
                self.feature_inclusion_,
                training.weights,
            )
        if not model.is_as_in_paper:
            self._path = fitter.path(posteriors, self._mixture, training.groups)

    def _fit_certified(self, split: Split, delta: float, rng: np.random.Generator) -> Bound:
        """Fit one guide under the paper's prior to some rows, and continue it on the others."""
        params, (X, y) = self.get_params(deep=False), split.prior_rows
        n_inputs = len(Inputs.learn(X)[0].encoding.owners)
        self.set_params(**papers_params(params, len(y), n_inputs)).fit(X, y)
        self.set_params(**params)
        (first,), unseen = self.posteriors_, self._standardised(split.bound_rows[0])
        task = self._certified_task(split)
        bound, posterior, mixture = certify_network(first, unseen, *task, delta, rng, self._show)
        loss = ZeroOneLoss() if split.y_range is None else ClippedSquaredLoss(*split.y_range)
        self._adopt([posterior], mixture, loss)
        self._learn_explanations(self._codes(X), self._targets(y, len(y)))
        self._learn_all_rows(split)
        return bound

    def _certified_task(self, split: Split) -> tuple[np.ndarray, CertifiedLoss]:
        """The targets of the bound's rows and the loss to bound, in the model's units."""
        raise NotImplementedError

    def _warn_unless_converged(self) -> None:
        found = self.diagnostics_
        if found.method == "svi+mcmc":
            error, most = self.feature_inclusion_se_.max(), INCLUSION_PRECISION * self.precision
            if found.monte_carlo_error <= self.precision and error <= most:
                return
            message = (
                f"Another seed would move a prediction by about {found.monte_carlo_error:.2f} "
                f"posterior sds (precision={self.precision:g}), and an inclusion by up to "
                f"{error:.2f} (limit {most:.2g}). Raise n_members to "
                f"{enough_chains(self.precision)}: no more chains are run than are needed."
            )
        elif found.converged:
            return
        else:
            setting = "n_draws in mcmc_options" if self.method == "mcmc" else "n_steps"
            message = f"The fit has not converged: {'; '.join(found.problems)}. Raise {setting}."
        own_warnings.warn(message, ConvergenceWarning)

    def _adopt(
        self, posteriors: list[Posterior], mixture: Mixture, loss: CertifiedLoss | None = None
    ) -> None:
        """Set the fitted attributes from members of equal weight, fitted to standardised inputs."""
        self.posteriors_ = list(map(_without_rows, posteriors))
        self._mixture, self.certified_loss_ = mixture, loss
        self.weights_ = np.full(len(posteriors), 1 / len(posteriors))
        self._path, self._imputation = [], None
        self.feature_inclusion_ = self._column_draws().mean((0, 1))
        self.__dict__.pop("_convergence", None)

    @property
    def feature_inclusion_se_(self) -> np.ndarray:
        """The Monte Carlo error of `feature_inclusion_`, of shape (features,)."""
        return self._convergence[0]

    @property
    def diagnostics_(self) -> Diagnostics:
        """Whether the members agree, and which method ran."""
        return self._convergence[1]

    @cached_property
    def _convergence(self) -> tuple[np.ndarray, Diagnostics]:
        check_is_fitted(self)
        included = self._column_draws()
        return standard_errors(included), diagnose(self.posteriors_, included.mean(1))

    def _require_density(self, wanted: str) -> None:
        if not self._has_density:
            raise InputError(f"{wanted} needs a law of y, and a Gibbs likelihood has only a loss.")

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_mixture")

    @property
    def n_active_(self) -> int:
        """The largest S among the members."""
        return max(posterior.structure.networks[0].n_active for posterior in self.posteriors_)

    @property
    def path_(self) -> pd.DataFrame:
        """Each member's S, its guide's ELBO, and a leave-one-out score, in standardised units."""
        columns = ["member", "n_active", "elbo", "held_out_log_density"]
        return pd.DataFrame(self._path, columns=columns)

    def to_record(self) -> storage.Record:
        return super().to_record() | {
            "posteriors": [[member.kind, member.to_record()] for member in self.posteriors_],
            "weights": self.weights_,
            "path": self._path,
            "mixture": self._mixture.to_record(),
            "feature_inclusion": self.feature_inclusion_,
            "feature_importances": self.feature_importances_,
            "correlated": self._correlated,
            "anchors": self._anchors,
            "sketch": self._sketch and self._sketch.to_record(),
            "imputation": self._imputation and self._imputation.to_record(),
        }

    @classmethod
    def from_record(cls, record: storage.Record) -> Self:
        self = super().from_record(record)
        self.posteriors_ = [posterior_from_record(*member) for member in record["posteriors"]]
        self.weights_, self._path = record["weights"], record["path"]
        self._mixture = Mixture.from_record(record["mixture"])
        self.feature_inclusion_ = record["feature_inclusion"]
        self.feature_importances_ = record["feature_importances"]
        self._correlated, self._anchors = record["correlated"], record["anchors"]
        self._sketch = record["sketch"] and Sketch.from_record(record["sketch"])
        self._imputation, ranges = None, self._inputs.ranges
        if ranges is not None:
            self._imputation = Imputation(self._inputs.encoding, ranges, **record["imputation"])
        return self


def _is_continuous(y: np.ndarray) -> bool:
    return bool((y % 1).any()) or len(pd.unique(y)) > _MOST_DISCRETE_VALUES


def _without_rows(member: Posterior) -> Posterior:
    """It knows that the fit had weights, exposures or events, but not what they were."""
    if not member.context.model_kwargs:
        return member
    names = dict.fromkeys(member.context.model_kwargs)
    context = replace(member.context, model_kwargs=names, x_hash=None)
    return replace(member, context=context, start=member.start and _without_rows(member.start))
