"""How far an estimator's members agree, and how well each predicts."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import logsumexp

from ssdl_ppl.posterior.diagnostics import Diagnostics, GuideDiagnostics
from ssdl_ppl.posterior.predictive import MemberDraws
from ssdl_ppl.posterior.thinning import thinned

_SCORED_ROWS = 512


def column_draws(posteriors: Sequence[Any], owners: np.ndarray, n_columns: int) -> np.ndarray:
    """Whether each of the table's columns acts, as (chains, draws, columns). No owner is -1."""
    draws = [posterior.source.connection_draws() for posterior in posteriors]
    shortest = min(own.shape[1] for own in draws)
    chains = [chain[thinned(len(chain), shortest)] for own in draws for chain in own]
    (inputs,) = np.nonzero(owners >= 0)
    shape = (len(owners), n_columns)
    owned = sparse.csr_array((np.ones(len(inputs), np.int32), (inputs, owners[inputs])), shape)
    return np.array([chain @ owned > 0 for chain in chains])


def diagnose(posteriors: Sequence[Any], chain_inclusion: np.ndarray) -> Diagnostics:
    """Of several runs of `fit_mcmc`, those of the worst."""
    if hasattr(posteriors[0], "diagnostics"):
        worst = max((own.diagnostics for own in posteriors), key=lambda own: own.max_rhat)
        return replace(worst, chain_inclusion=chain_inclusion)
    doubts = [doubt for own in posteriors if (doubt := own.convergence_problem())]
    return GuideDiagnostics.of(
        chain_inclusion, doubts[0] if 2 * len(doubts) > len(posteriors) else None
    )


def left_out_score(
    member: MemberDraws, X: np.ndarray, y: np.ndarray, groups: np.ndarray | None, power: float
) -> float:
    """The mean log density of some rows, each with its group left out by importance sampling.

    The ratios are truncated as Ionides (2008) advises, which flatters a very flexible fit. Under a
    Gibbs likelihood, minus the loss stands in for the log density.
    """
    groups = np.arange(len(y)) if groups is None else groups
    shuffled = np.random.default_rng(0).permutation(groups.max() + 1)[groups]
    rows = np.resize(np.argsort(shuffled, kind="stable"), _SCORED_ROWS)
    laws, n_rows = member.laws(X[rows]), min(len(y), _SCORED_ROWS)
    scores = np.asarray(member.likelihood.row_scores(laws.f, laws.latents, y[rows], len(y)), float)
    scores, own = scores[:, :n_rows], np.unique(groups[rows[:n_rows]], return_inverse=True)[1]
    log_ratios = -power * np.array([np.bincount(own, draw) for draw in scores])[:, own]
    log_ratios = log_ratios.clip(max=logsumexp(log_ratios, 0) - math.log(len(scores)) / 2)
    return float(np.mean(logsumexp(log_ratios + scores, 0) - logsumexp(log_ratios, 0)))
