"""A prior that charges for each input."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from types import ModuleType

import numpy as np
import numpyro.distributions as dist

from ssdl_ppl._runtime import checks
from ssdl_ppl._runtime.types import Array
from ssdl_ppl.errors import InputError

_EXPECTED_OPEN = 8
"""However many gates there are, a learned share expects fewer than this many to be open."""
_PRIOR_OPEN = 3.0
"""The data hardly tell a weak gate from a closed one, so a flatter prior lets the share drift."""
_LIKELY_SHARE = 0.9
"""A faint confounder then stays in, and an idle column falls to about two thirds."""
_LISTS = ("always", "likely")


@dataclass(frozen=True)
class InputGates:
    """A spike-and-slab gate on each input, which multiplies all the coefficients that read it.

    A gate is 0 with probability 1 - `share`, and otherwise has a strength drawn from
    Exponential(1). The model's site `gate` holds a standard logistic u for each gate, whose
    strength is max(softplus(u) + log share, 0).

    Parameters
    ----------
    share : float, optional
        The prior chance that a gate is open. By default it is the site `gate_share`, with the prior
        Beta(3, 3 max(1, gates / 8)), so that a wider table asks more evidence of each input.
    groups : sequence, optional
        A label for each input. Inputs with the same label share a gate, as the indicators of one
        category should. Gates are numbered in the order in which their labels first appear.
    always : sequence of int
        The positions of inputs whose gates are always open. Their lines to the outputs are not
        shrunk: each is twice its slab value, whatever the gate and any learned scale. Under an
        `active_share` they are always active too.
    likely : sequence of int
        The positions of inputs that may confound those. Their gates are open with probability 0.9,
        and their lines are as unshrunk, but for the gate.

    Examples
    --------
    >>> InputGates(groups=["age", "soil", "soil"])
    InputGates(share=None, groups=(0, 1, 1))
    """

    share: float | None = None
    groups: Sequence[Hashable] | None = None
    always: Sequence[int] = ()
    likely: Sequence[int] = ()

    def __repr__(self) -> str:
        """Checkpoints know their model by this text, so what is empty is left out."""
        listed = "".join(f", {name}={x}" for name in _LISTS if (x := getattr(self, name)))
        return f"InputGates(share={self.share}, groups={self.groups}{listed})"

    def __post_init__(self) -> None:
        for name in _LISTS:
            each = (checks.whole_number(f"Each of {name}", j, minimum=0) for j in vars(self)[name])
            vars(self)[name] = tuple(each)
        if self.share is not None:
            vars(self)["share"] = checks.fraction("share", self.share)
        if self.groups is not None:
            labels = np.asarray(self.groups, object)
            if labels.ndim != 1:
                raise InputError(f"groups must have a label for each input, not {self.groups!r}.")
            numbers: dict[Hashable, int] = {}
            vars(self)["groups"] = tuple(numbers.setdefault(x, len(numbers)) for x in labels)

    def gate_of(self, n_features: int) -> np.ndarray:
        """The number of each input's gate."""
        return np.arange(n_features) if self.groups is None else np.array(self.groups)

    def n_gates(self, n_features: int) -> int:
        return int(self.gate_of(n_features).max()) + 1

    def is_ordinary(self, n_features: int) -> np.ndarray:
        """Whether each gate has the common share."""
        return self.shares(np.zeros(self.n_gates(n_features)), n_features, np) == 0

    def shares[A: float | Array](self, common: A, n_features: int, xp: ModuleType) -> A:
        """Each gate's prior chance to be open, or just the `common` one if all have that."""
        if not self.always and not self.likely:
            return common
        gate_of, own = self.gate_of(n_features), np.zeros(self.n_gates(n_features), np.float32)
        own[gate_of[list(self.likely)]], own[gate_of[list(self.always)]] = _LIKELY_SHARE, 1
        return xp.where(own > 0, own, common)

    def share_prior(self, n_features: int) -> dist.Beta:
        return dist.Beta(*self.share_counts(n_features), validate_args=False)

    def share_counts(self, n_features: int) -> tuple[float, float]:
        """a and b, of the learned share's prior Beta(a, b)."""
        return _PRIOR_OPEN, _PRIOR_OPEN * max(1.0, self.n_gates(n_features) / _EXPECTED_OPEN)


def strengths_of[A: Array](gate: A, share: float | Array, xp: ModuleType) -> A:
    """The gates' strengths, from the site `gate`.

    Its softplus is Exponential(1), and so is the excess over -log(share) where that is positive.
    """
    excess = xp.logaddexp(gate, 0) + xp.log(share)
    return xp.where(excess > 0, excess, 0)


def gate_site_of[A: Array](strengths: A, share: float | Array, uniform: Array, xp: ModuleType) -> A:
    """The inverse of `strengths_of`. `uniform` places a closed gate within its prior."""
    below = xp.clip(uniform, 1e-7, 1 - 1e-4) * (1 - share)
    exponential = xp.where(strengths > 0, strengths - xp.log(share), -xp.log1p(-below))
    return exponential + xp.log(-xp.expm1(-exponential))


def check_gates(gates: object, n_features: int) -> None:
    if gates is not None and not isinstance(gates, InputGates):
        raise InputError(f"gates must be None or InputGates(), not {gates!r}.")
    if gates is not None and len(gates.gate_of(n_features)) != n_features:
        raise InputError(
            f"groups has {len(gates.groups or ())} labels, but there are {n_features} inputs."
        )
    if gates is not None and (last := max([0, *gates.always, *gates.likely])) >= n_features:
        raise InputError(f"The gates list input {last}, but there are {n_features}.")
