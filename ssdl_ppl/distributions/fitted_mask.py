"""The conditional Bernoulli law on the host, for reporting on a fitted guide.

It is kept beside `ConditionalBernoulli` because in NumPy it has float64, compiles nothing, and can
skip the variables whose value is certain. `benchmarks/twins.py` measures it.
"""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq
from scipy.special import expit, log_expit

from ssdl_ppl.distributions.tilting import count_frequencies, fourier_terms

_CERTAIN = 1e-25
"""A flip, as `tilting` defines it, this unlikely changes no float64 sum over the variables."""


def log_binomial(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)


class FittedMask:
    """`ConditionalBernoulli(logits, k)`, with its `mean` and its `kl` to the uniform law."""

    def __init__(self, logits: ArrayLike, k: int) -> None:
        self.k = int(k)
        self.tilted_logits = _tilted(np.asarray(logits, np.float64), self.k)
        self._likelier = self.tilted_logits > 0
        self._shortfall = self.k - self._likelier.sum()
        self._undecided = np.flatnonzero(expit(-np.abs(self.tilted_logits)) > _CERTAIN)
        self._margin = np.abs(self.tilted_logits[self._undecided])
        self._sign = np.where(self._likelier[self._undecided], -1, 1)
        self._ends = np.cumsum(-log_expit(self._margin))
        self._length = self._ends[-1] if len(self._ends) else 0.0

        log_chance, flip_chance = self._condition()
        self.mean = self._likelier.astype(float)
        self.mean[self._undecided] += self._sign * flip_chance
        log_q_of_likeliest = log_expit(self._margin).sum() - log_chance
        self._top_log_ratio = log_q_of_likeliest + log_binomial(len(self.tilted_logits), self.k)
        self.kl = float(self._top_log_ratio - flip_chance @ self._margin)

    def _condition(self) -> tuple[float, np.ndarray]:
        q = expit(-self._margin)
        count = count_frequencies(len(q), (q * (1 - q)).sum())
        chance, given_flip = 1.0, np.ones_like(q)
        for angle in 2 * np.pi / count * np.arange(1, count // 2 + 1):
            terms = fourier_terms(q, self._sign, self._shortfall, angle, np)
            chance, given_flip = chance + 2 * terms[0], given_flip + 2 * terms[1]
        return math.log(chance / count), np.clip(q * given_flip / chance, 0, 1)

    def draw(self, rng: np.random.Generator, n_draws: int) -> tuple[np.ndarray, np.ndarray]:
        """Exact draws as sorted active positions (n_draws, k), and log q - log prior of each."""
        is_dense = 10 * self._length > len(self._undecided) > 100
        propose = self._propose_dense if is_dense else self._propose_sparse
        n_tries = 4 * n_draws + 64
        masks, log_ratios, n_kept = [], [], 0
        while n_kept < n_draws:
            kept, tries, hits = propose(rng, n_tries)
            kept = kept[: n_draws - n_kept]
            masks.append(self._positions(kept, tries, self._undecided[hits]))
            log_ratios.append(-np.bincount(tries, self._margin[hits], n_tries)[kept])
            n_kept += len(kept)
        return np.concatenate(masks), self._top_log_ratio + np.concatenate(log_ratios)

    def _propose_dense(self, rng: np.random.Generator, n_tries: int) -> tuple[np.ndarray, ...]:
        """As `_propose_sparse`, with a uniform for each variable: quicker when flips are common."""
        flips = rng.random((n_tries, len(self._margin))) < expit(-self._margin)
        added = np.count_nonzero(flips ^ (self._sign < 0), axis=1) - (self._sign < 0).sum()
        kept = np.flatnonzero(added == self._shortfall)
        tries, hits = np.nonzero(flips[kept])
        return kept, kept[tries], hits

    def _propose_sparse(self, rng: np.random.Generator, n_tries: int) -> tuple[np.ndarray, ...]:
        """Draw the undecided variables independently, `n_tries` times.

        Returns the tries with k ones, and the try and the variable of each flip. Each pair of a try
        and a variable owns an interval of a line, and flips if a Poisson process hits it. So a try
        costs only as much as its flips.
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

    def _positions(self, kept: np.ndarray, tries: np.ndarray, flipped: np.ndarray) -> np.ndarray:
        size = len(self.tilted_logits)
        likeliest = kept[:, None] * size + np.flatnonzero(self._likelier)
        flips = (tries * size + flipped)[np.isin(tries, kept, kind="table")]
        active = np.setxor1d(likeliest.ravel(), flips, assume_unique=True)
        return active.reshape(len(kept), self.k) % size


def _tilted(logits: np.ndarray, k: int) -> np.ndarray:
    reach = np.abs(logits).max() + math.log(len(logits)) + 100
    if k in (0, len(logits)):
        return logits + (reach if k else -reach)
    return logits + brentq(lambda tilt: expit(logits + tilt).sum() - k, -reach, reach, xtol=1e-6)
