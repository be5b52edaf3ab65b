"""Standardisation, in float64 so that a large offset costs no digits."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Scaling:
    centre: Any
    scale: Any

    @classmethod
    def of_inputs(cls, X: np.ndarray) -> "Scaling":
        """A constant column gets an infinite scale, which maps any later value of it to 0."""
        return cls(X.mean(0), np.where(np.ptp(X, axis=0) > 0, X.std(0), np.inf))

    @classmethod
    def of_target(cls, y: np.ndarray) -> "Scaling":
        """A constant target gets a tiny scale, so that predictions equal it with a finite sd."""
        centre = float(y.mean())
        return cls(centre, float(y.std()) if np.ptp(y) > 0 else 1e-9 * max(abs(centre), 1.0))

    def apply(self, values: np.ndarray) -> np.ndarray:
        return (values - self.centre) / self.scale

    def undo(self, values: np.ndarray) -> np.ndarray:
        return values * self.scale + self.centre
