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
    """Theorem 1's network, as `holder_architecture` returns it.

    Attributes
    ----------
    depth : int
        L, the number of affine maps.
    width : int
        D, the width of every hidden layer.
    printed_width : int
        The theorem's formula, which can fall below the number of inputs.
    n_coefficients : int
        The coefficients, T.
    most_active : int
        The theorem's limit on S, which exceeds T at every practical size.

    Examples
    --------
    >>> found = holder_architecture(1000, 2, 1.0)
    >>> len(found.hidden), found.n_active
    (35, 697)
    """

    depth: int
    width: int
    printed_width: int
    n_coefficients: int
    most_active: int

    @property
    def hidden(self) -> tuple[int, ...]:
        """The widths of the hidden layers, as `SparseBNN` takes them."""
        return (self.width,) * (self.depth - 1)

    @property
    def n_active(self) -> int:
        """S: the theorem's limit, cut to T."""
        return min(self.most_active, self.n_coefficients)

    @property
    def is_dense(self) -> bool:
        """Whether every coefficient is active."""
        return self.n_active == self.n_coefficients


def holder_architecture(
    n_rows: int, n_features: int, smoothness: float, width_constant: int = 1
) -> HolderArchitecture:
    """Theorem 1's ReLU network for a β-Hölder function, which it states for 0 < β < d.

    It is asymptotic, and no advice for a real table: below about 10^7 rows it is very deep, very
    narrow and not sparse at all. The width is raised to d where the formula gives less.

    Parameters
    ----------
    n_rows : int
        n, at least 2.
    n_features : int
        The inputs, d.
    smoothness : float
        β.
    width_constant : int
        The theorem's unspecified factor of the width.

    Returns
    -------
    HolderArchitecture
        Its depth, width and sparsity.

    Examples
    --------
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
    """Theorem 1 and Corollary 3: n^(-2β/(2β+d)) log² n, the minimax rate up to the logarithm.

    Parameters
    ----------
    n_rows : int
        n, at least 2.
    n_features : int
        The inputs, d.
    smoothness : float
        β.

    Returns
    -------
    float
        The order of the squared error, without its constant.

    Examples
    --------
    >>> round(holder_rate(10**6, 2, 1.0), 4)
    0.1909
    """
    n, d, beta = _checked(n_rows, n_features, smoothness)
    return n ** (-2 * beta / (2 * beta + d)) * math.log(n) ** 2


def architecture_log_prior(
    n_features: int, hidden: Sequence[int], prior: str = "open", *, n_outputs: int = 1
) -> float:
    """The log weight of an architecture with any one S, which is uniform on 1..T.

    Both priors give L affine maps the weight 2^-L. "paper" takes one width, uniform on
    d..max(⌊e^L⌋, d), and gives -inf to any other network. "open" gives each hidden layer's width h
    the weight 1/(h(h+1)), so it covers them all.

    Parameters
    ----------
    n_features : int
        The inputs, d.
    hidden : sequence of int
        The widths of the hidden layers.
    prior : {"open", "paper"}
        As above.
    n_outputs : int
        The width of the last layer, which counts towards T.

    Returns
    -------
    float
        In nats, at most 0.

    Examples
    --------
    >>> round(architecture_log_prior(2, (4,)), 3)
    -7.215
    >>> architecture_log_prior(2, (4, 3), "paper")
    -inf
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
