"""An intercept for each group of rows, with a learned spread."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
import numpyro.distributions as dist

from ssdl_ppl._runtime import checks
from ssdl_ppl._runtime.types import Array
from ssdl_ppl.errors import InputError
from ssdl_ppl.likelihoods import Hurdle, Likelihood, Ordinal

SD_SITE, EFFECT_SITE = "group_sd", "group_effect"


@dataclass(frozen=True)
class GroupEffects:
    """Normal intercepts for one or several groupings of the rows, crossed or nested.

    The model then takes `groups`, of shape (rows, groupings), with each row's group numbers from 0.
    A group adds `group_sd` × `group_effect` to the first output, and those sites are HalfNormal(1)
    and N(0, 1) a priori. Each of several unordered classes has effects of its own, as does a
    hurdle's chance of a zero. They are no part of `f`.

    Parameters
    ----------
    n_groups : sequence of int
        For each grouping. A group without rows keeps its prior.

    Examples
    --------
    >>> GroupEffects([40, 3]).starts.tolist()
    [0, 40]
    """

    n_groups: Sequence[int]

    def __post_init__(self) -> None:
        if not np.iterable(self.n_groups) or not len(self.n_groups):
            raise InputError(f"n_groups must list a count for each grouping: {self.n_groups!r}.")
        counts = (checks.whole_number("Each of n_groups", n) for n in self.n_groups)
        vars(self)["n_groups"] = tuple(counts)

    @property
    def starts(self) -> np.ndarray:
        """Where each grouping's effects start in the site."""
        return np.cumsum([0, *self.n_groups[:-1]])

    @property
    def grouping_of(self) -> np.ndarray:
        return np.repeat(range(len(self.n_groups)), self.n_groups)

    def priors(self, likelihood: Likelihood) -> dict[str, dist.Distribution]:
        width = len(moved_outputs(likelihood))
        laws = {
            SD_SITE: (dist.HalfNormal(1.0, validate_args=False), len(self.n_groups)),
            EFFECT_SITE: (dist.Normal(0.0, 1.0, validate_args=False), sum(self.n_groups)),
        }
        return {name: law.expand([n, width]).to_event(2) for name, (law, n) in laws.items()}

    def effects[A: Array](self, sites: Mapping[str, A]) -> A:
        """Of shape (..., groups, moved outputs)."""
        return cast(A, sites[EFFECT_SITE] * sites[SD_SITE][..., self.grouping_of, :])

    def shifted[A: Array](
        self, f: A, sites: Mapping[str, A], groups: Array, likelihood: Likelihood
    ) -> A:
        return shifted(f, self.effects(sites)[groups + self.starts].sum(-2), likelihood)

    def check(self, groups: np.ndarray) -> None:
        if groups.shape[1] != len(self.n_groups) or (groups >= self.n_groups).any():
            raise InputError(f"groups must hold, in its columns, numbers below {self.n_groups}.")


def moved_outputs(likelihood: Likelihood) -> list[int]:
    if likelihood.target == "label" and not isinstance(likelihood, Ordinal):
        return list(range(likelihood.n_outputs))
    return [0, likelihood.n_outputs - 1] if isinstance(likelihood, Hurdle) else [0]


def shifted[A: Array](f: A, shifts: Array, likelihood: Likelihood) -> A:
    """`shifts` has a last axis for the `moved_outputs`."""
    if likelihood.n_outputs == 1:
        return cast(A, f + shifts[..., 0])
    places = np.eye(likelihood.n_outputs, dtype=np.float32)[moved_outputs(likelihood)]
    return cast(A, f + (shifts[..., None] * places).sum(-2))
