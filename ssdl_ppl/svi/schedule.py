"""The dense-to-sparse schedule."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from ssdl_ppl._runtime import checks
from ssdl_ppl._runtime.pytrees import traced
from ssdl_ppl._runtime.types import Scalar
from ssdl_ppl.errors import InputError


@traced("shrink_from", "shrink_until", "harden_at", "first_kl_weight")
@dataclass(frozen=True)
class Schedule:
    """When each phase of training starts, as a share of the steps.

    A network that starts with S coefficients rarely finds a path from input to output. So training
    starts dense, and the budget shrinks geometrically to S while the KL's weight rises to 1.

    Parameters
    ----------
    shrink_from, shrink_until : float
        The budget and the KL's weight move between these points. Until the first, input gates stay
        as they start.
    harden_at : float
        From here on the mask law is frozen, and the slab trains under exact draws from it.
    first_kl_weight : float
        The KL's weight up to `shrink_from`, in (0, 1].
    shrink_power : float
        The logarithm of the budget over S is in proportion to this power of the time that is left.
        Above 1 the budget falls quickly at first, and slowly near S.

    Examples
    --------
    Halfway through its fall from 1,000 to S = 10:

    >>> schedule = Schedule(shrink_from=0.2, shrink_until=0.6)
    >>> round(float(schedule.budget(0.4, 1000, 10))), round(float(schedule.kl_weight(0.4)), 3)
    (100, 0.1)
    """

    shrink_from: float = 0.1
    shrink_until: float = 0.6
    harden_at: float = 0.8
    first_kl_weight: float = 0.01
    shrink_power: float = 1.0

    def __post_init__(self) -> None:
        if not 0 <= self.shrink_from < self.shrink_until <= self.harden_at <= 1:
            raise InputError(
                f"A schedule needs 0 <= shrink_from < shrink_until <= harden_at <= 1, not {self}."
            )
        checks.fraction("first_kl_weight", self.first_kl_weight, allow_one=True)
        checks.positive_number("shrink_power", self.shrink_power)
        vars(self).update({name: float(value) for name, value in vars(self).items()})

    @classmethod
    def default(cls, harden_at: float, *, warm: bool = False) -> "Schedule":
        """The usual phases, fitted in before `harden_at`. A warm start needs no dense phase."""
        if warm:
            return cls(0.0, harden_at * 5 / 8, harden_at, first_kl_weight=1.0)
        return cls(harden_at / 8, round(harden_at * 3 / 4, 6), harden_at)

    @classmethod
    def without_dense_phase(cls, harden_at: float) -> "Schedule":
        """It shrinks at once under the whole KL, before units can share a job out among them."""
        return cls(0.0, harden_at / 4, harden_at, first_kl_weight=1.0)

    @classmethod
    def for_any_optimiser(cls, harden_at: float) -> "Schedule":
        """With Adam's defaults a large budget overfits inputs that are noise, so it falls at once.

        It then lingers near S, where the units that remain must take over from those that go.
        """
        return cls(0.0, harden_at * 5 / 8, harden_at, first_kl_weight=0.05, shrink_power=4.0)

    def shrunk(self, progress: Scalar) -> Scalar:
        """How far the shrinking has come, from 0 to 1, after the share `progress` of the steps."""
        share = (progress - self.shrink_from) / (self.shrink_until - self.shrink_from)
        return (np if isinstance(share, float) else jnp).clip(share, 0, 1)

    def budget[A: (np.ndarray, jax.Array)](
        self, progress: Scalar, first: A, n_active: A | int
    ) -> A:
        """It falls from `first` to S. If `first` is smaller, it is S throughout."""
        excess = (first > n_active) * (first / n_active - 1)
        return n_active * (1 + excess) ** ((1 - self.shrunk(progress)) ** self.shrink_power)

    def kl_weight(self, progress: Scalar) -> Scalar:
        """It rises from `first_kl_weight` to 1."""
        return self.first_kl_weight ** (1 - self.shrunk(progress))
