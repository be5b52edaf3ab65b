"""How each kind of target passes between the user's units and the model's."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import astuple, dataclass
from typing import Any, ClassVar

import jax
import numpy as np

from ssdl_ppl._runtime.types import Record
from ssdl_ppl.explain.expectations import Expectations
from ssdl_ppl.io.storage import labels_from_record, labels_to_record
from ssdl_ppl.likelihoods import Bounded, Hurdle, Likelihood
from ssdl_ppl.pac_bayes.losses import CertifiedLoss, ClippedSquaredLoss, ZeroOneLoss
from ssdl_ppl.posterior import summaries, survival_summaries
from ssdl_ppl.posterior.predictive import Mixture
from ssdl_ppl.tables.design import Design
from ssdl_ppl.tables.scaling import TargetScaling


@dataclass(frozen=True, eq=False, kw_only=True)
class Target(ABC):
    """Its methods take y as numbers in the user's units, or as class numbers."""

    scaling: TargetScaling = TargetScaling(0, 1)  # noqa: RUF009
    labels: np.ndarray | None = None
    """The classes as the likelihood numbers them, which for `Ordinal` is in their order."""
    certified_loss: CertifiedLoss | None = None
    loss_name: ClassVar[str] = "log loss"

    @abstractmethod
    def expected(self, mixture: Mixture, X: Design) -> np.ndarray:
        """(rows, draws, 1) predictions in y's units, or the classes' probabilities."""

    @abstractmethod
    def link(self, law: Likelihood) -> str:
        """That of a `SparseModel`."""

    @abstractmethod
    def quantity(self, law: Likelihood, name: str | None) -> str:
        """What `as_explained` gives, in words."""

    @abstractmethod
    def to_record(self) -> Record: ...

    def expectations(self, mixture: Mixture) -> Expectations:
        """They agree with `predict` or `predict_proba`."""
        return Expectations(mixture, self.expected)

    def as_explained(self, law: Likelihood, expected: np.ndarray) -> np.ndarray:
        return expected

    def standardised(self, law: Likelihood, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Also the log Jacobian, which turns a standardised log density into that of y."""
        return y, np.zeros(len(y))

    def per_draw(
        self, mixture: Mixture, X: Design, y: np.ndarray, seed: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each draw's log density of y, and its replicate of y, both (rows, draws)."""
        scaled, log_slope = self.standardised(mixture.likelihood, y)
        values = mixture.map_rows(summaries.per_draw, X, np.c_[range(len(y)), scaled], seed=seed)
        return values[:, 0] + log_slope[:, None], self.scaling.undo(values[:, 1])

    def output_units(self, law: Likelihood) -> tuple[float, float]:
        """The shift and scale from a network's output to the link's argument."""
        if isinstance(law, Bounded):
            return law.centre, law.spread
        return self.scaling.centre + math.log(getattr(law, "base_rate", 1)), self.scaling.scale


class Numbers(Target):
    loss_name = "mean squared error"

    def of_means(
        self, mixture: Mixture, summary: Callable[..., jax.Array], *rows: Any, **options: Any
    ) -> np.ndarray:
        """A summary of E[y | x, θ], in the user's units."""
        means = mixture.map_rows(summary, *rows, log_units=self.scaling.log_units, **options)
        return self.scaling.undo_mean(means)

    def expected(self, mixture: Mixture, X: Design) -> np.ndarray:
        return self.of_means(mixture, summaries.means, X)[..., None]

    def expectations(self, mixture: Mixture) -> Expectations:
        if (loss := self.certified_loss) is None:
            return Expectations(mixture, self.expected)
        return Expectations(mixture, lambda *at: self.expected(*at).clip(*astuple(loss)))

    def link(self, law: Likelihood) -> str:
        plain = "exp" if self.scaling.is_log else "identity"
        return {"count": "exp", "bounded": "logistic"}.get(law.target, plain)

    def quantity(self, law: Likelihood, name: str | None) -> str:
        return f"predicted {name}" if name else "prediction"

    def standardised(self, law: Likelihood, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A hurdle's zeros have a probability, which no change of units alters."""
        scaled, is_atom = self.scaling.apply(y), (y == 0) & isinstance(law, Hurdle)
        return scaled, np.where(is_atom, 0, self.scaling.log_slope(y))

    def to_record(self) -> Record:
        output_range = self.certified_loss and np.array(astuple(self.certified_loss))
        return {"y_scaling": vars(self.scaling), "output_range": output_range}


@dataclass(frozen=True, eq=False, kw_only=True)
class Classes(Target):
    labels: np.ndarray

    def expected(self, mixture: Mixture, X: Design) -> np.ndarray:
        return mixture.map_rows(summaries.probabilities_by_draw, X, n_classes=len(self.labels))

    def link(self, law: Likelihood) -> str:
        return "softmax"

    def quantity(self, law: Likelihood, name: str | None) -> str:
        return "log odds" if law.has_density else "share of the vote"

    def as_explained(self, law: Likelihood, expected: np.ndarray) -> np.ndarray:
        """Of the sorted classes. A Gibbs likelihood has only votes, whose odds are infinite."""
        expected = expected[..., self.labels.argsort()]
        return log_odds(expected) if law.has_density else expected[..., 1:]

    def to_record(self) -> Record:
        by_vote = self.certified_loss is not None
        return {"classes": labels_to_record(self.labels), "by_vote": by_vote}


@dataclass(frozen=True, eq=False, kw_only=True)
class Times(Target):
    """The columns of y are the time, the event and the entry."""

    shortest: float
    """It stands in for a time of 0."""

    def expected(self, mixture: Mixture, X: Design) -> np.ndarray:
        return self.scaling.undo(mixture.map_rows(summaries.means, X))[..., None]

    def expectations(self, mixture: Mixture) -> Expectations:
        def median(mixture: Mixture, X: Design) -> np.ndarray:
            half = np.array([0.5])
            return self.scaling.undo(mixture.map_rows(summaries.quantiles, X, levels=half))

        return Expectations(mixture, self.expected, median)

    def link(self, law: Likelihood) -> str:
        return "exp"

    def quantity(self, law: Likelihood, name: str | None) -> str:
        return "median time"

    def standard_times(self, times: np.ndarray) -> np.ndarray:
        """A time of 0 becomes minus infinity."""
        return np.where(times > 0, self.scaling.apply(np.where(times > 0, times, 1)), -np.inf)

    def standardised(self, law: Likelihood, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A censored row's probability has no Jacobian."""
        time, event, entry = y.T
        scaled = np.column_stack([self.scaling.apply(time), event, self.standard_times(entry)])
        return scaled, event * self.scaling.log_slope(time)

    def per_draw(
        self, mixture: Mixture, X: Design, y: np.ndarray, seed: int
    ) -> tuple[np.ndarray, np.ndarray]:
        y = y if y.ndim == 2 else np.ones((len(y), 3))
        scaled, log_slope = self.standardised(mixture.likelihood, y)
        density = mixture.map_rows(survival_summaries.log_density_by_draw, X, scaled)
        replicates = Numbers(scaling=self.scaling).per_draw(mixture, X, y[:, 0], seed)[1]
        return density + log_slope[:, None], replicates

    def to_record(self) -> Record:
        return {"y_scaling": vars(self.scaling), "shortest": self.shortest}


def target_from_record(record: Record) -> Target:
    if "classes" in record:
        loss = ZeroOneLoss() if record["by_vote"] else None
        return Classes(labels=labels_from_record(record["classes"]), certified_loss=loss)
    scaling = TargetScaling(**record["y_scaling"])
    if "shortest" in record:
        return Times(scaling=scaling, shortest=record["shortest"])
    limits = record["output_range"]
    clipped = None if limits is None else ClippedSquaredLoss(*limits.tolist())
    return Numbers(scaling=scaling, certified_loss=clipped)


def log_odds(probabilities: np.ndarray) -> np.ndarray:
    """Of each class against the rest, or of two classes only of the second."""
    n_classes, tiny = probabilities.shape[-1], np.finfo(float).tiny
    # Adding up the others keeps the digits that 1 - p would lose.
    rest = probabilities.reshape(-1, n_classes) @ (1 - np.eye(n_classes))
    odds = np.log(probabilities + tiny) - np.log(rest.reshape(probabilities.shape) + tiny)
    return odds[..., 1:] if n_classes == 2 else odds
