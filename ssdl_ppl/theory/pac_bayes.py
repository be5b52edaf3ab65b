"""PAC-Bayes bounds on the risk of a randomised predictor, and their classical rivals.

Each needs independent rows from one distribution, and a prior that was fixed without them. `risk`
is the mean loss on those rows, averaged over the guide q, and `kl` is KL(q ‖ prior).
"""

import math

from scipy.special import rel_entr

from ssdl_ppl._runtime import checks
from ssdl_ppl.errors import InputError


def kl_inverse(risk: float, most: float) -> float:
    """The largest p in [risk, 1] with kl(risk ‖ p) ≤ `most`, between Bernoulli laws.

    Parameters
    ----------
    risk : float
        A mean loss, in [0, 1].
    most : float
        The largest divergence allowed, in nats.

    Returns
    -------
    float
        p, rounded upward.

    Examples
    --------
    >>> round(kl_inverse(0.1, 0.05), 4)
    0.2201
    """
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

    Parameters
    ----------
    risk : float
        The mean loss on the rows, averaged over q.
    kl : float
        KL(q ‖ prior), in nats.
    n_rows : int
        The rows, n.
    delta : float
        δ in (0, 1), the probability that the bound fails.
    log_prior : float
        The log weight of the prior among several that were listed in advance.

    Returns
    -------
    float
        A bound on the true risk, in [risk, 1].

    Examples
    --------
    >>> round(kl_bound(0.0, 0.0, 1000), 5)
    0.00712
    """
    n, delta = checks.whole_number("n_rows", n_rows), checks.fraction("delta", delta)
    if not log_prior <= 0:
        raise InputError(f"log_prior is the log of a probability, so not {log_prior!r}.")
    return kl_inverse(risk, (_divergence(kl) - log_prior + math.log(2 * math.sqrt(n) / delta)) / n)


def sampled_risk_bound(mean_loss: float, n_draws: int, delta: float, n_guides: int = 1) -> float:
    """With probability 1 - δ, a bound on `risk` from the mean loss of independent draws of q.

    Parameters
    ----------
    mean_loss : float
        Over the rows and the draws, in [0, 1].
    n_draws : int
        The number of draws.
    delta : float
        δ in (0, 1), the probability that the bound fails.
    n_guides : int
        How many guides the bound must hold for at once.

    Returns
    -------
    float
        In [mean_loss, 1].

    Examples
    --------
    >>> round(sampled_risk_bound(0.1, 1000, 0.01), 4)
    0.1312
    """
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

    The Gibbs posterior minimises it. To choose among G values of λ, divide δ by G.

    Parameters
    ----------
    risk : float
        The mean loss on the rows, averaged over q.
    kl : float
        KL(q ‖ prior), in nats.
    n_rows : int
        The rows, n.
    inverse_temperature : float
        λ.
    delta : float
        δ in (0, 1), the probability that the bound fails.
    loss_range : float
        C, for a loss in [0, C].
    as_published : bool
        Whether to use the looser λC²/(2n), which goes with `gibbs_oracle_bound`.

    Returns
    -------
    float
        A bound on the true risk.

    Examples
    --------
    >>> round(empirical_bound(0.1, 5.0, 1000, inverse_temperature=200), 4)
    0.165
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
    """A bound on the true risk of a family's best guide, from that of any other in the family.

    Parameters
    ----------
    true_risk : float
        That of the other guide, q.
    kl : float
        KL(q ‖ prior), in nats.
    n_rows : int
        The rows, n.
    inverse_temperature : float
        λ.
    delta : float
        δ in (0, 1), the probability that the bound fails.
    loss_range : float
        C, for a loss in [0, C].

    Returns
    -------
    float
        true_risk + λC²/n + 2 (KL + log(2/δ))/λ.

    Examples
    --------
    >>> round(gibbs_oracle_bound(0.1, 5.0, 1000, inverse_temperature=100), 4)
    0.3738
    """
    lam, spread = _slack(n_rows, inverse_temperature, loss_range)
    confidence = math.log(2 / checks.fraction("delta", delta))
    return true_risk + spread + 2 * (_divergence(kl) + confidence) / lam


def vc_bound(dimension: int, n_rows: int, delta: float = 0.05) -> float:
    """The excess 0-1 risk of the empirical risk minimiser.

    Parameters
    ----------
    dimension : int
        The VC dimension. Affine classifiers of d inputs have d + 1.
    n_rows : int
        The rows, n.
    delta : float
        δ in (0, 1), the probability that the bound fails.

    Returns
    -------
    float
        A bound on its risk less the best in the class.

    Examples
    --------
    >>> round(vc_bound(3, 5000), 3)
    0.309
    """
    n, d, delta = _checked(n_rows, dimension, delta)
    capacity = d * math.log(n + 1) + math.log(2)
    return 4 * math.sqrt(capacity / n) + math.sqrt(math.log(2 / delta) / (2 * n))


def zero_one_excess_risk(
    n_rows: int, dimension: int, margin_constant: float, delta: float = 0.05
) -> float:
    """The excess risk of Gaussian VB on the 0-1 loss, with λ = √(nd) and ϑ = 1/√d.

    It assumes that unit vectors θ and θ' disagree with probability at most c‖θ - θ'‖.

    Parameters
    ----------
    n_rows : int
        The rows, n.
    dimension : int
        d, the number of coefficients.
    margin_constant : float
        The constant c.
    delta : float
        δ in (0, 1), the probability that the bound fails.

    Returns
    -------
    float
        A bound on the guide's risk less that of the best θ.

    Examples
    --------
    >>> round(zero_one_excess_risk(100_000, 5, margin_constant=1.0), 3)
    0.123
    """
    n, d, delta = _checked(n_rows, dimension, delta)
    c = checks.positive_number("margin_constant", margin_constant)
    return math.sqrt(d / n) * (math.log(4 * n) + 2 + c) + 2 * math.log(2 / delta) / math.sqrt(n * d)


def hinge_excess_risk(
    n_rows: int, dimension: int, input_bound: float, delta: float = 0.05, *, gap: float = 0.0
) -> float:
    """The published excess hinge risk of convex VB, for ‖x‖ ≤ `input_bound`, λ = √(nd), ϑ = 1/√d.

    This is **no numerical guarantee**: the formula omits the norm of the best θ, on which it must
    depend.

    Parameters
    ----------
    n_rows : int
        The rows, n.
    dimension : int
        d, the number of coefficients.
    input_bound : float
        The largest norm of a row.
    delta : float
        δ in (0, 1), the probability that the bound fails.
    gap : float
        What the optimiser leaves.

    Returns
    -------
    float
        The formula for the guide's hinge risk less that of the best θ.

    Examples
    --------
    >>> round(hinge_excess_risk(100_000, 5, input_bound=1.0), 3)
    0.047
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
