"""All that importance and partial dependence need of a fitted estimator."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Expectations(NamedTuple):
    """E[y | x, θ], or the class probabilities, under some draws of θ."""

    at: Callable[[np.ndarray], np.ndarray]
    """Maps the inputs' codes to an array of shape (rows, draws, 1 or classes)."""
    weights: np.ndarray
    """Of the draws."""
