"""Standardisation, in float64 so that a large offset costs no digits."""

from dataclasses import dataclass

import numpy as np

from ssdl_ppl.errors import InputError
from ssdl_ppl.tables.weights import mean_and_sd


@dataclass(frozen=True)
class Scaling[V: (float, np.ndarray)]:
    """Numbers for a target, or arrays with an entry for each column."""

    centre: V
    scale: V

    @staticmethod
    def of_inputs(X: np.ndarray, weights: np.ndarray | None = None) -> "Scaling[np.ndarray]":
        """A constant column gets an infinite scale, which maps any later value of it to 0."""
        mean, sd = mean_and_sd(X, weights)
        return Scaling(mean, np.where(np.ptp(X, axis=0) > 0, sd, np.inf))

    def apply(self, values: np.ndarray) -> np.ndarray:
        shifted = values - np.asarray(self.centre, float)
        shifted /= self.scale
        return shifted

    def undo(self, values: np.ndarray) -> np.ndarray:
        return values * self.scale + self.centre


@dataclass(frozen=True)
class TargetScaling(Scaling[float]):
    """Standardises y, or its logarithm."""

    is_log: bool = False

    @classmethod
    def of(
        cls, y: np.ndarray, is_log: bool = False, weights: np.ndarray | None = None
    ) -> "TargetScaling":
        """A constant target gets a tiny scale, so that predictions equal it with a finite sd."""
        y = cls(0.0, 1.0, is_log).apply(y)
        centre, sd = map(float, mean_and_sd(y, weights))
        return cls(centre, sd if np.ptp(y) > 0 else 1e-9 * max(abs(centre), 1), is_log)

    def apply(self, values: np.ndarray) -> np.ndarray:
        if self.is_log and values.min() <= 0:
            row = values.argmin()
            raise InputError(
                f"target_transform='log' needs y > 0, but row {row} has {values[row]}."
            )
        return super().apply(np.log(values) if self.is_log else values)

    def undo(self, values: np.ndarray) -> np.ndarray:
        return np.exp(super().undo(values)) if self.is_log else super().undo(values)

    def log_slope(self, y: np.ndarray) -> np.ndarray:
        """The log Jacobian of `apply`. Added to a standardised log density, it gives that of y."""
        return -np.log(abs(self.scale) * (y if self.is_log else np.ones(len(y))))

    @property
    def log_units(self) -> tuple[float, float] | None:
        """A mean does not pass through the exponential, so it is taken in the user's units."""
        return (self.centre, self.scale) if self.is_log else None

    def undo_mean(self, values: np.ndarray) -> np.ndarray:
        return values if self.is_log else self.undo(values)
