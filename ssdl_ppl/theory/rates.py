"""The rate r_n, and the bounds on E‖f_θ - f0‖² that are built from it."""

import math
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from ssdl_ppl._runtime import checks
from ssdl_ppl.errors import InputError, TheoryWarning

SLABS = ("uniform", "gaussian")


@dataclass(frozen=True)
class NetworkClass:
    """Networks with d inputs, L affine maps, width D, and S coefficients of size at most B.

    Parameters
    ----------
    n_features : int
        The inputs, d.
    depth : int
        L, one more than the number of hidden layers.
    width : int
        D, at least d.
    n_active : int
        S, the number of nonzero coefficients.
    bound : float
        B, at least 2.

    Examples
    --------
    >>> NetworkClass(2, depth=3, width=4, n_active=10).bound
    2.0
    """

    n_features: int
    depth: int
    width: int
    n_active: int
    bound: float = 2.0

    def __post_init__(self) -> None:
        for name in ("n_features", "depth", "width", "n_active"):
            checks.whole_number(name, getattr(self, name))
        if checks.positive_number("bound", self.bound) < 2 or self.width < self.n_features:
            raise InputError(f"The theory needs bound >= 2 and width >= n_features, not {self}.")

    @classmethod
    def of(cls, n_features: int, hidden: Sequence[int], n_active: int, bound: float = 2.0) -> Self:
        """The smallest class that holds a network with these hidden widths.

        Parameters
        ----------
        n_features : int
            The inputs, d.
        hidden : sequence of int
            The widths of the hidden layers.
        n_active : int
            S, the number of nonzero coefficients.
        bound : float
            B, at least 2.

        Returns
        -------
        NetworkClass
            Its width is that of the widest layer, the inputs included.

        Examples
        --------
        >>> NetworkClass.of(2, (8, 4), n_active=10)
        NetworkClass(n_features=2, depth=3, width=8, n_active=10, bound=2.0)
        """
        return cls(n_features, len(hidden) + 1, max((n_features, *hidden)), n_active, bound)


def rate(
    n_rows: int, networks: NetworkClass, slab: str = "uniform", *, as_published: bool = False
) -> float:
    """r_n of Theorem 2 (the slab U[-B, B]) or Theorem 7 (the slab N(0, 1)).

    Theorem 7 is printed with B²/4 where its proof gives B²/2.

    Parameters
    ----------
    n_rows : int
        The rows, n.
    networks : NetworkClass
        The class, which gives d, L, D, S and B.
    slab : {"uniform", "gaussian"}
        U[-B, B] or N(0, 1).
    as_published : bool
        Whether to give Theorem 7's printed rate, which is not a valid bound for large B.

    Returns
    -------
    float
        r_n. Below two hidden layers it comes with a `TheoryWarning`.

    Examples
    --------
    >>> round(rate(1000, NetworkClass.of(2, (4, 4), n_active=10)), 4)
    0.2094
    """
    n = checks.whole_number("n_rows", n_rows)
    d, L, D, S, B = vars(networks).values()
    if L < 3:
        warnings.warn(
            f"The theorems assume at least two hidden layers, and depth {L} has {L - 1}.",
            TheoryWarning,
            stacklevel=2,
        )
    rows_each = max(n / S, 1)
    if checks.one_of("slab", slab, SLABS) == "uniform":
        return (
            S
            / n
            * (L * math.log(B * D) + 2 * math.log(B * L * D) + math.log(7 * d * L * rows_each))
        )
    size = B**2 / (4 if as_published else 2)
    return (
        S
        / n
        * (L * math.log(2 * B * D) + 3 * math.log(L * D) + size + math.log(11 * d * rows_each))
    )


def oracle_bound(
    rate: float, *, likelihood_power: float, noise_sd: float, approximation_error: float = 0.0
) -> float:
    """Theorems 2 and 7: 2/(1-α) [A + (1 + σ²/α) r_n], for the guide with the highest ELBO.

    With random inputs the bound must be multiplied by `random_design_factor`.

    Parameters
    ----------
    rate : float
        r_n, from `rate`.
    likelihood_power : float
        α, in (0, 1).
    noise_sd : float
        σ, the known sd of the noise.
    approximation_error : float
        A, the least ‖f_θ - f0‖² in the class.

    Returns
    -------
    float
        A bound on E‖f_θ - f0‖².

    Examples
    --------
    >>> round(oracle_bound(0.2, likelihood_power=0.5, noise_sd=0.3), 3)
    0.944
    """
    alpha, variance = _checked(likelihood_power, noise_sd)
    return 2 / (1 - alpha) * (approximation_error + (1 + variance / alpha) * rate)


def optimisation_term(
    elbo_gap: float, *, n_rows: int, likelihood_power: float, noise_sd: float
) -> float:
    """Theorem 4: what a guide `elbo_gap` nats short of the best adds to the oracle bound.

    log Z_α - ELBO, which `compare` reports, is at least that gap.

    Parameters
    ----------
    elbo_gap : float
        The best guide's ELBO less this one's.
    n_rows : int
        The rows, n.
    likelihood_power : float
        α, in (0, 1).
    noise_sd : float
        σ, the known sd of the noise.

    Returns
    -------
    float
        2σ² elbo_gap / (α(1-α)n).

    Examples
    --------
    >>> round(optimisation_term(10, n_rows=1000, likelihood_power=0.5, noise_sd=0.3), 4)
    0.0072
    """
    alpha, variance = _checked(likelihood_power, noise_sd)
    return 2 * variance * elbo_gap / (alpha * (1 - alpha) * checks.whole_number("n_rows", n_rows))


def selection_bound(
    oracle_bounds: Iterable[float],
    log_priors: Iterable[float],
    *,
    n_rows: int,
    likelihood_power: float,
    noise_sd: float,
) -> float:
    """Theorem 5: the bound for the candidate with the highest penalised ELBO.

    Parameters
    ----------
    oracle_bounds : iterable of float
        Each candidate's `oracle_bound`.
    log_priors : iterable of float
        Each candidate's `architecture_log_prior`, in the same order.
    n_rows : int
        The rows, n.
    likelihood_power : float
        α, in (0, 1).
    noise_sd : float
        σ, the known sd of the noise.

    Returns
    -------
    float
        A bound on E‖f_θ - f0‖².

    Examples
    --------
    >>> bounds, log_priors = [0.9, 0.5], [-5.0, -10.0]
    >>> bound = selection_bound(bounds, log_priors, n_rows=1000, likelihood_power=0.5, noise_sd=0.3)
    >>> round(bound, 4)
    0.5072
    """
    per_nat = optimisation_term(
        1, n_rows=n_rows, likelihood_power=likelihood_power, noise_sd=noise_sd
    )
    return min(
        bound - per_nat * log_prior
        for bound, log_prior in zip(oracle_bounds, log_priors, strict=True)
    )


def random_design_factor(
    largest_error: float, *, likelihood_power: float, noise_sd: float
) -> float:
    """The factor κ that makes the bounds hold for random inputs, given a bound on the error.

    The proofs take a Rényi divergence to equal α‖f_θ - f0‖²/(2σ²), true of fixed inputs only.

    Parameters
    ----------
    largest_error : float
        A bound on abs(f_θ - f0) over the inputs and the class.
    likelihood_power : float
        α, in (0, 1).
    noise_sd : float
        σ, the known sd of the noise.

    Returns
    -------
    float
        κ, at least 1.

    Examples
    --------
    >>> round(random_design_factor(1.0, likelihood_power=0.5, noise_sd=0.5), 3)
    1.271
    """
    alpha, variance = _checked(likelihood_power, noise_sd)
    exponent = (
        alpha
        * (1 - alpha)
        * checks.positive_number("largest_error", largest_error) ** 2
        / (2 * variance)
    )
    return exponent / -math.expm1(-exponent)


def _checked(likelihood_power: float, noise_sd: float) -> tuple[float, float]:
    """α, which the theorems need below 1, and σ²."""
    return checks.fraction("likelihood_power", likelihood_power), checks.positive_number(
        "noise_sd", noise_sd
    ) ** 2
