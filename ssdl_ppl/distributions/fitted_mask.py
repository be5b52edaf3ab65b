"""The conditional Bernoulli law on the host, for reporting on a fitted guide.

In NumPy it has float64, compiles nothing, and can skip the coins whose side is certain.
"""

import math
from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, log_expit

from ssdl_ppl.distributions.tilting import count_frequencies, fourier_terms

_CERTAIN = 1e-25
"""An upset this unlikely changes no float64 sum over the coins."""


def log_binomial(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)


class FittedMask:
    """`ConditionalBernoulli(logits, k)`, with its `mean` and its `kl` to the uniform law."""

    def __init__(self, logits: Any, k: int) -> None:
        self.k = int(k)
        self.tilted_logits = _tilted(np.asarray(logits, np.float64), self.k)
        self._likelier = self.tilted_logits > 0
        self._shortfall = self.k - self._likelier.sum()
        self._undecided = np.flatnonzero(expit(-np.abs(self.tilted_logits)) > _CERTAIN)
        self._margin = np.abs(self.tilted_logits[self._undecided])
        self._sign = np.where(self._likelier[self._undecided], -1, 1)
        self._ends = np.cumsum(-log_expit(self._margin))
        self._length = self._ends[-1] if len(self._ends) else 0.0

        log_chance, upset = self._condition()
        self.mean = self._likelier.astype(float)
        self.mean[self._undecided] += self._sign * upset
        log_q_of_likeliest = log_expit(self._margin).sum() - log_chance
        self._top_log_ratio = log_q_of_likeliest + log_binomial(len(self.tilted_logits), self.k)
        self.kl = float(self._top_log_ratio - upset @ self._margin)

    def _condition(self) -> tuple[float, np.ndarray]:
        q = expit(-self._margin)
        count = count_frequencies(len(q), (q * (1 - q)).sum())
        chance, given_upset = 1.0, np.ones_like(q)
        for angle in 2 * np.pi / count * np.arange(1, count // 2 + 1):
            terms = fourier_terms(q, self._sign, self._shortfall, angle, np)
            chance, given_upset = chance + 2 * terms[0], given_upset + 2 * terms[1]
        return math.log(chance / count), np.clip(q * given_upset / chance, 0, 1)

    def draw(self, rng: np.random.Generator, n_draws: int) -> tuple[np.ndarray, np.ndarray]:
        """Exact draws as sorted active positions (n_draws, k), and log q - log prior of each."""
        is_dense = 10 * self._length > len(self._undecided) > 100
        toss, n_tries = self._toss_each if is_dense else self._toss, 4 * n_draws + 64
        masks, log_ratios, n_kept = [], [], 0
        while n_kept < n_draws:
            kept, tries, hits = toss(rng, n_tries)
            kept = kept[: n_draws - n_kept]
            masks.append(self._positions(kept, tries, self._undecided[hits]))
            log_ratios.append(-np.bincount(tries, self._margin[hits], n_tries)[kept])
            n_kept += len(kept)
        return np.concatenate(masks), self._top_log_ratio + np.concatenate(log_ratios)

    def _toss_each(self, rng: np.random.Generator, n_tries: int) -> tuple[np.ndarray, ...]:
        """As `_toss`, coin by coin, which is quicker when upsets are common."""
        upsets = rng.random((n_tries, len(self._margin))) < expit(-self._margin)
        added = np.count_nonzero(upsets ^ (self._sign < 0), axis=1) - (self._sign < 0).sum()
        kept = np.flatnonzero(added == self._shortfall)
        tries, hits = np.nonzero(upsets[kept])
        return kept, kept[tries], hits

    def _toss(self, rng: np.random.Generator, n_tries: int) -> tuple[np.ndarray, ...]:
        """Toss all the undecided coins: the tries with k heads, and the upsets' tries and coins.

        Each pair owns a stretch of a line, and upsets if a Poisson process hits it. So a toss
        costs only as much as its upsets.
        """
        length = self._length
        gaps = np.cumsum(rng.standard_exponential(rng.poisson(length * n_tries) + 1))
        points = gaps[:-1] * (n_tries / gaps[-1])
        tries = points.astype(int)
        hits = np.searchsorted(self._ends, (points - tries) * length)
        is_new = (np.diff(hits, prepend=-1) != 0) | (np.diff(tries, prepend=-1) != 0)
        tries, hits = tries[is_new], hits[is_new]
        added = np.bincount(tries, self._sign[hits], n_tries)
        return np.flatnonzero(added == self._shortfall), tries, hits

    def _positions(self, kept: np.ndarray, tries: np.ndarray, upsets: np.ndarray) -> np.ndarray:
        size = len(self.tilted_logits)
        likeliest = kept[:, None] * size + np.flatnonzero(self._likelier)
        flips = (tries * size + upsets)[np.isin(tries, kept, kind="table")]
        active = np.setxor1d(likeliest.ravel(), flips, assume_unique=True)
        return active.reshape(len(kept), self.k) % size


def _tilted(logits: np.ndarray, k: int) -> np.ndarray:
    reach = np.abs(logits).max() + math.log(len(logits)) + 100
    if k in (0, len(logits)):
        return logits + (reach if k else -reach)
    return logits + brentq(lambda tilt: expit(logits + tilt).sum() - k, -reach, reach, xtol=1e-6)
