"""Making one guide out of several starts."""

import math
from typing import NamedTuple

import jax
import numpy as np

from ssdl_ppl.guides.factorised import FactorisedGuide
from ssdl_ppl.guides.families.base import Params
from ssdl_ppl.guides.families.enumerated import LOGIT_GAIN, EnumeratedFamily
from ssdl_ppl.models.problem import Problem
from ssdl_ppl.svi.elbo import block_size, exact_elbo, score_draws
from ssdl_ppl.svi.mixture_bound import symmetry_credit
from ssdl_ppl.svi.starts import Run

# The draws that compare starts. More make a wrong choice rarer, and take longer.
_N_BLOCKS = 2
"""Of draws for each start's ELBO, which only ranks the starts and is not reported."""
_DRAWS_OVER_ALL_MASKS = 20_000
"""An enumerated guide's masks share at least this many."""
_FEWEST_DRAWS_PER_MASK = 32
"""With many masks, each still gets this many."""
_N_FINAL_ESTIMATES = 4
"""The estimates that are averaged for the masks' probabilities, in which their error stays."""


class Scored(NamedTuple):
    run: Run
    elbo: float
    """Roughly, and with its symmetry credit. It is -inf if the run diverged."""


def scored(run: Run, problem: Problem, guide: FactorisedGuide, rng: np.random.Generator) -> Scored:
    elbo = exact_elbo(problem, guide, run.params, rng, _N_BLOCKS).value
    if run.diverged or not math.isfinite(elbo):
        return Scored(run, -math.inf)
    return Scored(
        run, elbo + symmetry_credit(guide.architectures, guide.fitted_laws(run.params), rng).value
    )


def best_of(
    runs: list[Run], problem: Problem, guide: FactorisedGuide, rng: np.random.Generator
) -> Run:
    """The first of these runs. An enumerated guide takes each mask's best slab instead."""
    best = runs[0]
    family, *others = guide.families
    if others or not isinstance(family, EnumeratedFamily):
        return best

    slabs = [family.own_params(run.params) for run in runs]
    scores = [
        _mask_elbos(problem, guide, family, best.params | guide.named(family, own), rng)
        for own in slabs
    ]
    winners = np.argmax(scores, axis=0)
    merged = jax.tree.map(
        lambda *values: np.stack(values)[winners, np.arange(len(winners))], *slabs
    )
    params = best.params | guide.named(family, merged)
    # Given the slabs, the best probabilities are proportional to exp(each mask's ELBO).
    repeats = range(_N_FINAL_ESTIMATES)
    elbo = np.mean([_mask_elbos(problem, guide, family, params, rng) for _ in repeats], axis=0)
    score = ((elbo - elbo.max()).clip(min=-1e4) / LOGIT_GAIN).astype(merged["mask_score"].dtype)
    return best._replace(params=params | guide.named(family, {"mask_score": score}))


def _mask_elbos(
    problem: Problem,
    guide: FactorisedGuide,
    family: EnumeratedFamily,
    params: Params,
    rng: np.random.Generator,
) -> np.ndarray:
    """The ELBO given each mask, up to a shared constant."""
    law = family.fitted(family.own_params(params) | {"mask_score": np.zeros(len(family.masks))})
    n_masks, size = len(family.masks), family.network.n_coefficients
    block = block_size(problem.n_rows, size)
    n_draws = max(_DRAWS_OVER_ALL_MASKS, _FEWEST_DRAWS_PER_MASK * n_masks)
    n_blocks = -(-n_draws // block)
    all_rows, weights = np.arange(n_blocks * block) % n_masks, []
    for rows in all_rows.reshape(n_blocks, block):
        draws, normals = law.draw_given(rng, rows), guide.latent_normals(params, rng, block)
        scores = score_draws(problem, guide, params, [draws.over(np.zeros((block, size)))], normals)
        weights.append(np.asarray(scores) - draws.log_ratio)
    means = np.bincount(all_rows, np.concatenate(weights)) / np.bincount(all_rows)
    return np.nan_to_num(means, nan=-1e30, neginf=-1e30)
