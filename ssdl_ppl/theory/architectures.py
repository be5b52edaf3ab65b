"""Theorem 1's architecture for a Hölder function, and Theorem 5's priors over architectures."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise

from ssdl_ppl._runtime import checks

PRIORS = ("open", "paper")


def count_coefficients(widths: Sequence[int]) -> int:
    """T, for the widths of all layers of units, inputs and outputs included."""
    return sum((fan_in + 1) * fan_out for fan_in, fan_out in pairwise(widths))


@dataclass(frozen=True)
class HolderArchitecture:
    depth: int
    width: int
    printed_width: int
    """The theorem's formula, which can fall below the number of inputs."""
    n_coefficients: int
    most_active: int
    """The theorem's limit on S, which exceeds T at every practical size."""

    @property
    def hidden(self) -> tuple[int, ...]:
        return (self.width,) * (self.depth - 1)

    @property
    def n_active(self) -> int:
        return min(self.most_active, self.n_coefficients)

    @property
    def is_dense(self) -> bool:
        return self.n_active == self.n_coefficients


def holder_architecture(
    n_rows: int, n_features: int, smoothness: float, width_constant: int = 1
) -> HolderArchitecture:
    """Theorem 1's ReLU network for a β-Hölder function, which it states for 0 < β < d.

    It is asymptotic, and no advice for a real table: below about 10^7 rows it is very deep, very
    narrow and not sparse at all. The width is raised to d where the formula gives less.

    >>> found = holder_architecture(1000, 2, 1.0)
    >>> found.depth, found.width, found.is_dense
    (36, 4, True)
    """
    n, d, beta = _checked(n_rows, n_features, smoothness)
    bits = (d - 1).bit_length()
    depth = 8 + (n.bit_length() + 4) * (1 + bits)
    printed = checks.whole_number("width_constant", width_constant) * math.floor(
        n ** (d / (2 * beta + d)) / math.log(n)
    )
    width = max(printed, d)
    # Exact arithmetic, because the limit overflows a float with a few hundred inputs.
    most_active = math.floor(94 * d**2 * Fraction(beta + 1) ** (2 * d) * width * (depth + bits))
    size = count_coefficients((d, *[width] * (depth - 1), 1))
    return HolderArchitecture(depth, width, printed, size, most_active)


def holder_rate(n_rows: int, n_features: int, smoothness: float) -> float:
    """Theorem 1 and Corollary 3: n^(-2β/(2β+d)) log² n, the minimax rate up to the logarithm."""
    n, d, beta = _checked(n_rows, n_features, smoothness)
    return n ** (-2 * beta / (2 * beta + d)) * math.log(n) ** 2


def architecture_log_prior(
    n_features: int, hidden: Sequence[int], prior: str = "open", *, n_outputs: int = 1
) -> float:
    """The log weight of an architecture with any one S, which is uniform on 1..T.

    Both priors give L affine maps the weight 2^-L. "paper" takes one width, uniform on
    d..max(⌊e^L⌋, d), and gives -inf to any other network. "open" gives each hidden layer's width h
    the weight 1/(h(h+1)), so it covers them all.
    """
    d = checks.whole_number("n_features", n_features)
    hidden = [checks.whole_number("Each width in hidden", width) for width in hidden]
    depth = len(hidden) + 1
    shared = -depth * math.log(2) - math.log(count_coefficients((d, *hidden, n_outputs)))
    if checks.one_of("prior", prior, PRIORS) == "open" or not hidden:
        return shared - sum(math.log(width * (width + 1)) for width in hidden)
    if len(set(hidden)) > 1 or not d <= hidden[0] <= widest_in_paper(d, depth):
        return -math.inf
    return shared - math.log(widest_in_paper(d, depth) - d + 1)


def widest_in_paper(n_features: int, depth: int) -> int:
    return max(math.floor(math.exp(depth)), n_features)


def _checked(n_rows: int, n_features: int, smoothness: float) -> tuple[int, int, float]:
    n, d = (
        checks.whole_number("n_rows", n_rows, minimum=2),
        checks.whole_number("n_features", n_features),
    )
    return n, d, checks.positive_number("smoothness", smoothness)
