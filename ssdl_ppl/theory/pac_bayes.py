"""PAC-Bayes bounds on the risk of a randomised predictor, and their classical rivals.

Each needs independent rows from one distribution, and a prior that was fixed without them. `risk`
is the mean loss on those rows, averaged over the guide q, and `kl` is KL(q ‖ prior).
"""

import math

from scipy.special import rel_entr

from ssdl_ppl._runtime import checks
from ssdl_ppl.errors import InputError


def kl_inverse(risk: float, most: float) -> float:
    """The largest p in [risk, 1] with kl(risk ‖ p) ≤ `most`, for two coins, rounded upward."""
    if not (0 <= risk <= 1 and most >= 0):
        raise InputError(f"Need 0 <= risk <= 1 and a divergence >= 0, not {risk!r} and {most!r}.")
    low, high = float(risk), 1.0 if most else float(risk)
    while low < (middle := (low + high) / 2) < high:
        is_within = rel_entr(risk, middle) + rel_entr(1 - risk, 1 - middle) <= most
        low, high = (middle, high) if is_within else (low, middle)
    return high


def kl_bound(
    risk: float, kl: float, n_rows: int, delta: float = 0.05, *, log_prior: float = 0.0
) -> float:
    """Maurer's bound for a loss in [0, 1]. With probability 1 - δ it holds for all q at once.

    `log_prior` is the log weight of the prior among several that were listed in advance.

    >>> round(kl_bound(0.0, 0.0, 1000), 5)
    0.00712
    """
    n, delta = checks.whole_number("n_rows", n_rows), checks.fraction("delta", delta)
    if not log_prior <= 0:
        raise InputError(f"log_prior is the log of a probability, so not {log_prior!r}.")
    return kl_inverse(risk, (_divergence(kl) - log_prior + math.log(2 * math.sqrt(n) / delta)) / n)


def sampled_risk_bound(mean_loss: float, n_draws: int, delta: float, n_guides: int = 1) -> float:
    """With probability 1 - δ, a bound on `risk` from the mean loss of independent draws of q."""
    chance = checks.fraction("delta", delta) / checks.whole_number("n_guides", n_guides)
    return kl_inverse(mean_loss, -math.log(chance) / checks.whole_number("n_draws", n_draws))


def empirical_bound(
    risk: float,
    kl: float,
    n_rows: int,
    inverse_temperature: float,
    delta: float = 0.05,
    *,
    loss_range: float = 1.0,
    as_published: bool = False,
) -> float:
    """risk + λC²/(8n) + (KL + log(1/δ))/λ, for a loss in [0, C] and λ fixed in advance.

    The Gibbs posterior minimises it. `as_published` gives the looser λC²/(2n), which goes with
    `gibbs_oracle_bound`. To choose among G values of λ, divide δ by G.
    """
    lam, spread = _slack(n_rows, inverse_temperature, loss_range)
    confidence = -math.log(checks.fraction("delta", delta))
    return risk + spread / (2 if as_published else 8) + (_divergence(kl) + confidence) / lam


def gibbs_oracle_bound(
    true_risk: float,
    kl: float,
    n_rows: int,
    inverse_temperature: float,
    delta: float = 0.05,
    *,
    loss_range: float = 1.0,
) -> float:
    """A bound on the true risk of a family's best guide, from that of any other in the family."""
    lam, spread = _slack(n_rows, inverse_temperature, loss_range)
    confidence = math.log(2 / checks.fraction("delta", delta))
    return true_risk + spread + 2 * (_divergence(kl) + confidence) / lam


def vc_bound(dimension: int, n_rows: int, delta: float = 0.05) -> float:
    """The excess 0-1 risk of the empirical risk minimiser. Affine classifiers have d + 1."""
    n, d, delta = _checked(n_rows, dimension, delta)
    capacity = d * math.log(n + 1) + math.log(2)
    return 4 * math.sqrt(capacity / n) + math.sqrt(math.log(2 / delta) / (2 * n))


def zero_one_excess_risk(
    n_rows: int, dimension: int, margin_constant: float, delta: float = 0.05
) -> float:
    """The excess risk of Gaussian VB on the 0-1 loss, with λ = √(nd) and ϑ = 1/√d.

    It assumes that unit vectors θ and θ' disagree with probability at most c‖θ - θ'‖, where c is
    `margin_constant`.
    """
    n, d, delta = _checked(n_rows, dimension, delta)
    c = checks.positive_number("margin_constant", margin_constant)
    return math.sqrt(d / n) * (math.log(4 * n) + 2 + c) + 2 * math.log(2 / delta) / math.sqrt(n * d)


def hinge_excess_risk(
    n_rows: int, dimension: int, input_bound: float, delta: float = 0.05, *, gap: float = 0.0
) -> float:
    """The published excess hinge risk of convex VB, for ‖x‖ ≤ `input_bound`, λ = √(nd), ϑ = 1/√d.

    `gap` is what the optimiser leaves. This is **no numerical guarantee**: the formula omits the
    norm of the best θ, on which it must depend.
    """
    n, d, delta = _checked(n_rows, dimension, delta)
    c = checks.positive_number("input_bound", input_bound)
    rest = (c**2 + 1) / (2 * c) + 2 * c * math.log(2 / delta)
    return gap + c / 2 * math.sqrt(d / n) * math.log(n / d) + rest / math.sqrt(n * d)


def _divergence(kl: float) -> float:
    if not kl >= 0:
        raise InputError(f"kl must be at least 0, not {kl!r}.")
    return kl


def _slack(n_rows: int, inverse_temperature: float, loss_range: float) -> tuple[float, float]:
    """λ, and λC²/n."""
    lam = checks.positive_number("inverse_temperature", inverse_temperature)
    size = checks.positive_number("loss_range", loss_range)
    return lam, lam * size**2 / checks.whole_number("n_rows", n_rows)


def _checked(n_rows: int, dimension: int, delta: float) -> tuple[int, int, float]:
    n, d = checks.whole_number("n_rows", n_rows), checks.whole_number("dimension", dimension)
    return n, d, checks.fraction("delta", delta)
