"""Late steps on the live units and inputs alone, so that their cost follows S and not T."""

from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import numpy as np
from numpyro.infer.svi import SVIState
from scipy.special import expit

from ssdl_ppl.guides.factorised import TRAINING_SITE
from ssdl_ppl.guides.family import Params
from ssdl_ppl.guides.moments import LOGIT_GAIN, MomentsFamily
from ssdl_ppl.inference.training import Trainer
from ssdl_ppl.models.architecture import Architecture, ladder_width
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.models.problem import Problem

_LEAST_USE = 0.01
"""A unit is live if about this share of the masks join it to an output."""
_WORTH_COMPILING = 4e10
"""Coefficients left out × steps × rows, counting a coefficient's own update as 128 rows."""


@dataclass(frozen=True)
class Compaction:
    """A smaller network inside a run's own.

    The coefficients outside it keep their slabs and their chances, and so their part of the budget.
    Only training ignores them: the guide, and all that is reported of it, stays whole.
    """

    trainer: Trainer
    positions: np.ndarray
    size: int

    @classmethod
    def if_worthwhile(cls, whole: Trainer, problem: Problem, state: SVIState) -> Self | None:
        """For a run whose budget has reached S."""
        model: Any = problem.model
        family, *_ = whole.guide.families
        is_usual = type(family) is MomentsFamily and whole.optimizer is None
        work = whole.n_steps * (whole.feed.batch_size + 128)
        if not (is_usual and isinstance(model, SparseBNN)):
            return None
        if work * model.n_coefficients < _WORTH_COMPILING:
            return None
        chances = expit(LOGIT_GAIN * np.asarray(_params(state)["mask_score"], float) + _tilt(state))
        part, positions, columns = model.architecture.restricted(
            _live_units(model.architecture, chances)
        )
        if work * (model.n_coefficients - len(positions)) < _WORTH_COMPILING:
            return None
        n_active = max(round(chances[positions].sum()), 1)
        model = replace(model, n_features=part.n_features, hidden=part.hidden, n_active=n_active)
        network = replace(family.network, architecture=part, n_active=n_active)
        trainer = replace(
            whole,
            problem=whole.feed(replace(problem, program=model, X=problem.X[:, columns])),
            guide=replace(whole.guide, families=(MomentsFamily(network),)),
        )
        return cls(trainer, positions, len(chances))

    def advance(self, state: SVIState, n_updates: int) -> tuple[SVIState, Params, jax.Array]:
        """As `Trainer.advance`, on the whole network's state."""
        before = state._replace(optim_state=jax.device_get(state.optim_state))
        # The optimiser's moments are laid out as the parameters are.
        part = jax.tree.map(lambda x: x[self.positions] if self._is_whole(x) else x, before)
        part, _, objective = self.trainer.advance(part, n_updates)

        def merged(old: Any, new: Any) -> Any:
            if not self._is_whole(old):
                return new
            values = np.array(old)
            values[self.positions] = new
            return values

        _params(before)["mask_score"] = _params(before)["mask_score"] + np.float32(
            (_tilt(before) - _tilt(part)) / LOGIT_GAIN
        )
        state = jax.tree.map(merged, before, part)
        return state, _params(state), objective

    def _is_whole(self, values: Any) -> bool:
        return values.shape == (self.size,)


def _params(state: SVIState) -> Params:
    return state.optim_state[1][0]


def _tilt(state: SVIState) -> float:
    return float(np.asarray(state.mutable_state[TRAINING_SITE]["tilts"])[0])


def _live_units(architecture: Architecture, chances: np.ndarray) -> list[np.ndarray]:
    """Per layer, the units that are likeliest to matter, in a number from the ladder."""
    use, units = np.ones(architecture.n_outputs), [np.arange(architecture.n_outputs)]
    for weights, _ in reversed(architecture.layers(chances)):
        use = np.minimum(weights @ use, 1)
        width = ladder_width(int((use > _LEAST_USE).sum()))
        units.insert(0, np.sort(np.argsort(-use, kind="stable")[:width]))
    return units
