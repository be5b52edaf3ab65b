"""The record of a fit: all that is needed to predict, explain and save it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
from scipy import sparse

from ssdl_ppl._runtime.types import Record
from ssdl_ppl.errors import InputError
from ssdl_ppl.explain.expectations import Expectations
from ssdl_ppl.explain.sketch import Sketch
from ssdl_ppl.explain.targets import Target, target_from_record
from ssdl_ppl.likelihoods import Likelihood
from ssdl_ppl.posterior.diagnostics import Diagnostics, GuideDiagnostics, standard_errors
from ssdl_ppl.posterior.posterior import Posterior
from ssdl_ppl.posterior.predictive import Mixture
from ssdl_ppl.posterior.records import posterior_from_record
from ssdl_ppl.posterior.results import MCMCPosterior
from ssdl_ppl.posterior.stored_draws import thinned
from ssdl_ppl.tables.design import Design
from ssdl_ppl.tables.groups import Groupings, group_table
from ssdl_ppl.tables.imputation import Imputation
from ssdl_ppl.tables.inputs import Inputs


@dataclass(frozen=True, eq=False)
class Predictor:
    """The way from a table's codes to predictions in the user's units."""

    inputs: Inputs
    target: Target
    posteriors: list[Posterior]
    """The members, in standardised units."""
    mixture: Mixture
    inclusion: np.ndarray
    """Of the table's columns."""
    imputation: Imputation | None
    groupings: Groupings | None

    @property
    def law(self) -> Likelihood:
        return self.mixture.likelihood

    @property
    def link(self) -> str:
        return self.target.link(self.law)

    @property
    def classes(self) -> np.ndarray | None:
        return None if self.target.labels is None else np.sort(self.target.labels)

    @property
    def expectations(self) -> Expectations:
        return self.target.expectations(self.mixture)

    @property
    def as_explained(self) -> "partial[np.ndarray]":
        return partial(self.target.as_explained, self.law)

    def design(
        self, codes: np.ndarray, exposure: np.ndarray | None = None, groups: object = None
    ) -> Design:
        """`groups` are the user's labels."""
        places = None
        if groups is not None:
            places = self.required_groupings().places(group_table(groups, len(codes)))
        design = Design.of(codes, self.inputs, self.imputation, self.inclusion > 0)
        return replace(design, exposure=exposure, groups=places)

    def required_groupings(self) -> Groupings:
        if self.groupings is None:
            raise InputError("The model was fitted without groups. Give them to fit.")
        return self.groupings

    def for_points(self, X: Design) -> Design:
        """Under a logarithmic link the steepest draws would decide a far row's prediction."""
        return X.with_levelled_trends() if self.link == "exp" or self.law.target == "amount" else X

    def used_columns(self, mixture: Mixture) -> np.ndarray:
        used = np.concatenate([member.used_inputs() for member in mixture.members])
        return np.setdiff1d(self.inputs.acting_owners[used], -1)

    def require_density(self, wanted: str) -> None:
        if not self.law.has_density:
            raise InputError(f"{wanted} needs a law of y, and a Gibbs likelihood has only a loss.")

    def require_exposure(self, exposure: object) -> None:
        """Before y is compared with predictions, which are otherwise for an exposure of 1."""
        if exposure is None and "exposure" in self.posteriors[0].context.model_kwargs:
            raise InputError(
                "The model was fitted with an exposure, so give exposure= for these rows too. "
                "scikit-learn's tools pass it on with set_config(enable_metadata_routing=True), "
                "set_fit_request(exposure=True) and set_score_request(exposure=True)."
            )


@dataclass(frozen=True, eq=False)
class Fitted(Predictor):
    """With what the training rows showed, so that it can explain itself without them."""

    importances: np.ndarray
    correlated: np.ndarray
    """The pairs of columns that may share a credible set."""
    anchors: dict[str, np.ndarray]
    """The `inputs` that `to_sparse` reads, and the `rows` at which it matches the predictions."""
    sketch: Sketch

    @cached_property
    def inclusion_se(self) -> np.ndarray:
        return standard_errors(column_draws(self.posteriors, self.inputs))

    @cached_property
    def diagnostics(self) -> Diagnostics:
        """Those of the run with the worst R-hat, or of the guides if no chains ran."""
        by_chain = column_draws(self.posteriors, self.inputs).mean(1)
        if runs := [own.report for own in self.posteriors if isinstance(own, MCMCPosterior)]:
            return replace(max(runs, key=lambda own: own.max_rhat), chain_inclusion=by_chain)
        problems = [problem for own in self.posteriors if (problem := own.convergence_problem())]
        is_unsettled = 2 * len(problems) > len(self.posteriors)
        return GuideDiagnostics.of(by_chain, problems[0] if is_unsettled else None)

    def to_record(self) -> Record:
        """Without the `inputs`, which every kind of estimator saves alike."""
        return self.target.to_record() | {
            "posteriors": [[member.kind, member.to_record()] for member in self.posteriors],
            "mixture": self.mixture.to_record(),
            "feature_inclusion": self.inclusion,
            "imputation": self.imputation and self.imputation.to_record(),
            "groupings": self.groupings and vars(self.groupings),
            "feature_importances": self.importances,
            "correlated": self.correlated,
            "anchors": self.anchors,
            "sketch": self.sketch.to_record(),
        }

    @classmethod
    def from_record(cls, record: Record, inputs: Inputs) -> Self:
        ranges = inputs.ranges
        return cls(
            inputs,
            target_from_record(record),
            [posterior_from_record(*member) for member in record["posteriors"]],
            Mixture.from_record(record["mixture"]),
            record["feature_inclusion"],
            None if ranges is None else Imputation(inputs.encoding, ranges, **record["imputation"]),
            record["groupings"] and Groupings(**record["groupings"]),
            record["feature_importances"],
            record["correlated"],
            record["anchors"],
            Sketch.from_record(record["sketch"]),
        )


def column_draws(posteriors: Sequence[Posterior], inputs: Inputs) -> np.ndarray:
    """Whether each of the table's columns acts, as (chains, draws, columns)."""
    draws = [posterior.source.connection_draws() for posterior in posteriors]
    shortest, owners = min(own.shape[1] for own in draws), inputs.acting_owners
    chains = [chain[thinned(len(chain), shortest)] for own in draws for chain in own]
    (acting,), shape = np.nonzero(owners >= 0), (len(owners), len(inputs.names))
    owned = sparse.csr_array((np.ones(len(acting), np.int32), (acting, owners[acting])), shape)
    return np.array([chain @ owned > 0 for chain in chains])
