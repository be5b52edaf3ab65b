"""What the sparse estimators share: settings, members, inclusion and saving."""

import warnings
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from ssdl_ppl._runtime import checks, limits
from ssdl_ppl.errors import ConvergenceWarning, InputError
from ssdl_ppl.estimators import agreement
from ssdl_ppl.estimators.defaults import is_papers, model_for, n_members_of
from ssdl_ppl.estimators.exporting import Exporting
from ssdl_ppl.estimators.members import MemberFitter
from ssdl_ppl.estimators.table import Training
from ssdl_ppl.explain.inclusion import standard_errors
from ssdl_ppl.io import storage
from ssdl_ppl.likelihoods import Likelihood
from ssdl_ppl.models.levels import LevelEffects
from ssdl_ppl.posterior.diagnostics import Diagnostics
from ssdl_ppl.posterior.predictive import Mixture
from ssdl_ppl.posterior.records import posterior_from_record
from ssdl_ppl.tables import data_warnings
from ssdl_ppl.tables.imputation import Imputation
from ssdl_ppl.tables.repeats import originals


class SparseEstimator(Exporting):
    def __init__(
        self,
        hidden: Any = "auto",
        n_active: int | str = "auto",
        *,
        likelihood_power: float = 0.99,
        slab: Any = None,
        activation: Any = "auto",
        likelihood: Likelihood | None = None,
        method: str = "svi",
        n_members: int | str = "auto",
        n_steps: int = 6000,
        mcmc_options: dict[str, Any] | None = None,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool | None = None,
        repeats: str = "auto",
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

    def _screened(self, X: Any, y: Any, groups: Any) -> Training:
        """The arguments of `fit`, with tamed inputs and without copies."""
        is_robust = not is_papers(self.get_params(deep=False))
        training = self._training(X, y, groups, is_robust=is_robust)
        if checks.one_of("repeats", self.repeats, ("auto", "keep")) == "auto" and is_robust:
            kept = np.unique(originals([*training.codes.T, training.y]))
            if 1 < len(kept) < len(training.y):
                advice = "Each counts once; repeats='keep' makes them separate evidence."
                data_warnings.of_copies(len(training.y) - len(kept), advice)
                training = training.of_rows(kept)
        if (ranges := training.inputs.ranges) is not None:
            plain = training.inputs.encoding.plain
            values, names = training.codes[:, plain], np.array(training.inputs.names, object)[plain]
            data_warnings.of_outlying_inputs(
                ranges.is_gross_outlier(values), values, list(names), training.labels
            )
        return training

    def _fit_members(self, training: Training, y: np.ndarray, likelihood: Likelihood) -> None:
        """`y` is the target as the likelihood reads it."""
        X, settings = training.inputs.standardised(training.codes), self.get_params(deep=False)
        levels = LevelEffects.if_any(training.inputs.encoding.n_effects)
        model = model_for(settings, len(X), training.inputs.owners, likelihood, levels)
        n_steps, seed = limits.effort("n_steps", self.n_steps, "steps"), self._seed()
        options = self.mcmc_options or {}
        fitter = MemberFitter(model, X, y, n_steps, options, self.n_jobs, self._show)
        posteriors = fitter.fit(self.method, n_members_of(settings), seed)
        self._learn_inputs(training)
        self._adopt(posteriors, seed)
        if (ranges := self._inputs.ranges) is not None:
            self._imputation = Imputation.of(
                self._inputs.encoding, ranges, training.codes, self.feature_inclusion_
            )
        if not model.is_as_in_paper:
            self._path = [
                {
                    "member": number,
                    "n_active": model.n_active,
                    "elbo": getattr(posteriors[number], "elbo", np.nan),
                    "held_out_log_density": agreement.left_out_score(
                        draws, X, y, training.groups, model.likelihood_power
                    ),
                }
                for number, draws in enumerate(self._mixture.members)
            ]

    def _warn_of_disagreement(self) -> None:
        if not (problems := "; ".join(self.diagnostics_.problems)):
            return
        setting = "n_draws in mcmc_options" if self.method == "mcmc" else "n_steps"
        message = f"The fit has not converged: {problems}. Raise {setting}."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)

    def _adopt(self, posteriors: list[Any], seed: int) -> None:
        """Become the even mixture of members that were fitted to standardised inputs."""
        self.posteriors_, self._path, self._imputation = posteriors, [], None
        self.weights_ = np.full(len(posteriors), 1 / len(posteriors))
        self._mixture = Mixture.of(posteriors, self.weights_, seed)
        self.feature_inclusion_ = self._column_draws().mean((0, 1))
        self.__dict__.pop("_agreement", None)

    @property
    def feature_inclusion_se_(self) -> np.ndarray:
        return self._agreement[0]

    @property
    def diagnostics_(self) -> Diagnostics:
        return self._agreement[1]

    @cached_property
    def _agreement(self) -> tuple[np.ndarray, Diagnostics]:
        check_is_fitted(self)
        acts = self._column_draws()
        return standard_errors(acts), agreement.diagnose(self.posteriors_, acts.mean(1))

    def _keep_certified(self, posterior: Any, seed: int, y_range: Any) -> None:
        """Become the one posterior that `certify` bounds, and predict as its bound assumes."""
        self._adopt([posterior], seed)

    @property
    def _has_density(self) -> bool:
        return self._mixture.members[0].likelihood.has_density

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
            "imputation": self._imputation and self._imputation.to_record(),
        }

    @classmethod
    def from_record(cls, record: storage.Record) -> Self:
        self = super().from_record(record)
        self.posteriors_ = [posterior_from_record(*member) for member in record["posteriors"]]
        self.weights_, self._path = record["weights"], record["path"]
        self._mixture = Mixture.from_record(record["mixture"])
        self.feature_inclusion_ = record["feature_inclusion"]
        unknown = np.full(self.n_features_in_, np.nan)
        self.feature_importances_ = record.get("feature_importances", unknown)
        self._correlated = record.get("correlated", np.zeros((0, 2), int))
        self._anchors = record.get("anchors")
        self._imputation, ranges = None, self._inputs.ranges
        if ranges is not None:
            self._imputation = Imputation(self._inputs.encoding, ranges, **record["imputation"])
        return self
