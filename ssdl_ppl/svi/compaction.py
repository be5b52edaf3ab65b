"""Late steps on the live units and inputs alone, so that their cost follows S and not T."""

from dataclasses import dataclass, replace
from typing import Self

import jax
import numpy as np
from numpyro.infer.svi import SVIState
from scipy.special import expit, logit

from ssdl_ppl._runtime.private_apis import optax_params
from ssdl_ppl._runtime.types import Array
from ssdl_ppl.guides.factorised import TRAINING_SITE
from ssdl_ppl.guides.families.base import Params
from ssdl_ppl.guides.families.moments import LOGIT_GAIN, MomentsFamily
from ssdl_ppl.models.architecture import Architecture, ladder_width
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.models.problem import Problem
from ssdl_ppl.svi.trainer import Trainer

_WORTH_COMPILING = 4e10
"""The least saving, in coefficients left out × steps × rows. Benchmark scripts set it by name."""
_LEAST_USE = 0.01
"""A unit is live if about this share of the masks join it to an output."""
_UPDATE_ROWS = 128
"""A coefficient's own update counts as this many more rows in each step."""


@dataclass(frozen=True)
class Compaction:
    """A smaller network inside a run's own.

    The coefficients outside it keep their part of the budget.
    Only training ignores them: the guide, and all that is reported of it, stays whole.
    """

    trainer: Trainer
    positions: np.ndarray
    is_spare: np.ndarray
    """For each coefficient of the whole network, whether the unit that it feeds is dead."""

    @classmethod
    def if_worthwhile(cls, whole: Trainer, problem: Problem, state: SVIState) -> Self | None:
        """For a run whose budget has reached S."""
        model = problem.model
        family, *_ = whole.guide.families
        is_usual = type(family) is MomentsFamily and whole.optimizer is None
        work = whole.n_steps * (whole.feed.batch_size + _UPDATE_ROWS)
        if not (is_usual and isinstance(model, SparseBNN) and model.is_as_in_paper):
            return None
        if work * model.n_coefficients < _WORTH_COMPILING:
            return None
        chances, architecture = _chances(state), model.architecture
        uses = _uses(architecture, chances)
        part, positions, columns = architecture.restricted(list(map(_most_used, uses)))
        if work * (model.n_coefficients - len(positions)) < _WORTH_COMPILING:
            return None
        n_active = max(round(chances[positions].sum()), 1)
        model = model.varied(n_features=part.n_features, hidden=part.hidden, n_active=n_active)
        network = replace(family.network, architecture=part, n_active=n_active)
        trainer = replace(
            whole,
            problem=whole.feed(replace(problem, program=model, X=problem.X[:, columns])),
            guide=replace(whole.guide, families=(MomentsFamily(network),)),
        )
        return cls(trainer, positions, architecture.feeds(uses) <= _LEAST_USE)

    def advance(self, state: SVIState, n_updates: int) -> tuple[SVIState, Params, jax.Array]:
        """As `Trainer.advance`, on the whole network's state."""
        before = state._replace(optim_state=jax.device_get(state.optim_state))
        # The optimiser's moments are laid out as the parameters are.
        part = jax.tree.map(lambda x: x[self.positions] if self._is_whole(x) else x, before)
        part, _, objective = self.trainer.advance(part, n_updates)

        def merged(old: Array, new: Array) -> Array:
            if not self._is_whole(old):
                return new
            values = np.array(old)
            values[self.positions] = new
            return values

        optax_params(before)["mask_score"] = optax_params(before)["mask_score"] + np.float32(
            (_tilt(before) - _tilt(part)) / LOGIT_GAIN
        )
        state = jax.tree.map(merged, before, part)
        if self.is_spare.any():
            self._settle_spares(state)
        return state, optax_params(state), objective

    def _settle_spares(self, state: SVIState) -> None:
        """They change no output, so their best law is the prior's slab, with equal chances."""
        level = logit(_chances(state)[self.is_spare].mean().clip(1e-30, 1 - 1e-9))
        slab = self.trainer.guide.families[0].network.slab
        loc, spread = slab.params_for(np.zeros(1), np.full(1, slab.width))
        score = (level - _tilt(state)) / LOGIT_GAIN
        for role, value in (("mask_score", score), ("slab_loc", loc), ("slab_spread", spread)):
            optax_params(state)[role][self.is_spare] = value

    def _is_whole(self, values: Array) -> bool:
        return values.shape == self.is_spare.shape


def _tilt(state: SVIState) -> float:
    return float(np.asarray(state.mutable_state[TRAINING_SITE]["tilts"])[0])


def _chances(state: SVIState) -> np.ndarray:
    return expit(LOGIT_GAIN * np.asarray(optax_params(state)["mask_score"], float) + _tilt(state))


def _uses(architecture: Architecture, chances: np.ndarray) -> list[np.ndarray]:
    """Per layer of units, inputs first: about how likely each is to be joined to an output."""
    uses = [np.ones(architecture.n_outputs)]
    for weights, _ in reversed(architecture.layers(chances)):
        uses.insert(0, np.minimum(weights @ uses[0], 1))
    return uses


def _most_used(use: np.ndarray) -> np.ndarray:
    """The live units, and as many others as fill a width of the ladder."""
    n_live = int((use > _LEAST_USE).sum())
    return np.sort(np.argsort(-use, kind="stable")[: ladder_width(n_live)])
