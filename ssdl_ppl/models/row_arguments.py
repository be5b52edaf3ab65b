"""What a row may have beside its inputs and target: a weight, exposure, event, entry, groups."""

from collections.abc import Mapping
from types import ModuleType
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro

from ssdl_ppl._runtime import row_checks
from ssdl_ppl._runtime.types import Array, Scalar
from ssdl_ppl.distributions.censored import NO_ENTRY, RightCensored
from ssdl_ppl.errors import InputError
from ssdl_ppl.likelihoods import Likelihood

_LEAST_POWER = 1e-30
"""It stands for a weight of 0, which NumPyro's `scale` refuses."""


class RowArguments(NamedTuple):
    """The arguments of a `SparseBNN` that have an entry for each row. Each may be absent.

    They are as the user gave them until they are `checked`, and tracers in compiled code.
    """

    sample_weight: Any = None
    exposure: Any = None
    event: Any = None
    entry: Any = None
    groups: Any = None

    @classmethod
    def among(cls, kwargs: Mapping[str, object]) -> Self:
        return cls(*map(kwargs.get, cls._fields))

    @property
    def given(self) -> dict[str, Any]:
        return {name: values for name, values in self._asdict().items() if values is not None}

    def of_rows(self, rows: np.ndarray | slice) -> Self:
        return jax.tree.map(lambda values: values[rows], self)

    @property
    def is_censored(self) -> bool:
        """Whether any value may be censored, or seen only because it exceeds its entry."""
        return self.event is not None or self.entry is not None

    def checked(self, likelihood: Likelihood, n_rows: int) -> Self:
        """As arrays, or an error if they do not suit the likelihood or the rows."""
        if self.exposure is not None:
            check_takes_exposure(likelihood)
        if self.is_censored and (likelihood.target == "label" or not likelihood.has_density):
            raise InputError(
                f"event and entry are for censored values, which {likelihood!r} cannot have."
            )
        checks = {
            "sample_weight": row_checks.weights,
            "exposure": row_checks.exposures,
            "event": row_checks.events,
            "entry": _entries,
            "groups": _group_numbers,
        }
        given = {k: x for k, x in self.given.items() if not isinstance(x, jax.core.Tracer)}
        return self._replace(**{name: checks[name](x, n_rows) for name, x in given.items()})

    def check_entries(self, likelihood: Likelihood, y: np.ndarray) -> None:
        """A row that was seen has exceeded its entry. A continuous y may be rounded to it."""
        if self.entry is not None:
            is_count = likelihood.target == "count"
            wanted = "below y" if is_count else "at most y"
            row_checks.numbers("entry", self.entry, len(y), wanted, lambda x: x <= y - is_count)

    def total_weight(self, n_rows: int) -> Scalar:
        """The number of rows that the table stands for."""
        return n_rows if self.sample_weight is None else self.sample_weight.sum()

    def exposed(self, likelihood: Likelihood, f: Array, xp: ModuleType = jnp) -> Array:
        return f if self.exposure is None else likelihood.exposed(f, self.exposure, xp)

    def observe(
        self,
        likelihood: Likelihood,
        f: jax.Array,
        latents: Mapping[str, jax.Array],
        y: Array | None,
        n_rows: Scalar,
        power: Scalar,
    ) -> None:
        """Add the site `y` to the model that is running, with each row's power."""
        if self.sample_weight is not None:
            power = jnp.maximum(power * self.sample_weight, _LEAST_POWER)
        f = jnp.asarray(self.exposed(likelihood, f))
        with numpyro.handlers.scale(scale=power):
            if not self.is_censored:
                likelihood.observe(f, latents, y, n_rows)
            else:
                law = RightCensored(likelihood.distribution(f, latents), self.event, self.entry)
                numpyro.sample("y", law, obs=y)

    def scores(
        self,
        likelihood: Likelihood,
        f: Array,
        latents: Mapping[str, Array],
        y: Array,
        n_rows: Scalar,
    ) -> jax.Array:
        """What `observe` adds for each row, before its weight and the power."""
        f = self.exposed(likelihood, f)
        if not self.is_censored:
            return likelihood.row_scores(f, latents, y, n_rows)
        law = likelihood.distribution(jnp.asarray(f), jax.tree.map(jnp.asarray, latents))
        return RightCensored(law, self.event, self.entry).log_prob(jnp.asarray(y))

    def plain_target(self, y: np.ndarray) -> np.ndarray:
        """A stand-in for y that a least-squares fit can read, to guide a search.

        A count loses what its exposure alone explains, and a censored value moves up by one sd.
        """
        if self.exposure is not None:
            y = y - y.mean() * (np.asarray(self.exposure) / self.exposure.mean() - 1)
        return y if self.event is None else y + y.std() * ~np.asarray(self.event, bool)


NO_ARGUMENTS = RowArguments()


def _entries(values: object, n_rows: int) -> np.ndarray:
    values = np.where(np.asarray(values) == -np.inf, NO_ENTRY, np.asarray(values))
    wanted = "or minus infinity for a row that was seen from the start"
    return row_checks.numbers("entry", values, n_rows, wanted, np.isfinite)


def _group_numbers(values: object, n_rows: int) -> np.ndarray:
    numbers = np.asarray(values)
    if numbers.dtype.kind not in "iu" or numbers.shape[:1] != (n_rows,) or numbers.min() < 0:
        raise InputError(f"groups must hold whole numbers from 0, for each of the {n_rows} rows.")
    return numbers.reshape(n_rows, -1)


def check_takes_exposure(likelihood: Likelihood) -> None:
    if type(likelihood).exposed is Likelihood.exposed:
        raise InputError(
            f"An exposure multiplies the mean of a count, and {likelihood!r} takes none. Use "
            "likelihoods.NegativeBinomial() or Poisson(), or fit the target per unit of exposure, "
            "with the exposure as its weight."
        )
