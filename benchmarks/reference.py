"""Guides and SMC against MCMC, on a network of a size that people would use.

python benchmarks/reference.py OUT [--activations tanh relu] [--seeds 5] [--methods NAME ...]

Fits are kept in the folder OUT, so a second run resumes.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from ssdl_ppl import (
    SparseBNN,
    SpikeSlabGuide,
    compare,
    fit_mcmc,
    fit_smc,
    fit_svi,
    likelihoods,
    load,
)

RNG = np.random.default_rng(0)
X = RNG.uniform(-1, 1, (200, 5))
Y = np.sin(2 * X[:, 0]) + X[:, 1] ** 2 + RNG.normal(0, 0.3, 200)
COLUMNS = ["mean_error", "sd_ratio", "worst_sd_ratio", "noise_floor", "elbo", "elbo_gap", "seconds"]


def one_guide(mask, covariance):
    def fit(model, X, y, seed):
        guide = SpikeSlabGuide(model, mask=mask, covariance=covariance)
        return fit_svi(model, X, y, guide=guide, seed=seed, n_components=1)

    return fit


METHODS = {
    "default": fit_svi,
    "best": partial(fit_svi, quality="best"),
    **{
        f"{mask}_{covariance}": one_guide(mask, covariance)
        for mask in ("moments", "relaxed")
        for covariance in ("diagonal", "full")
    },
}


def kept(folder, name, fit, model, seed):
    path = folder / f"{model.activation}_{name}_{seed}.ssdl"
    if not path.exists():
        fit(model, X, Y, seed=seed).save(path)
    posterior = load(path)
    print(path.stem, posterior, f"{posterior.seconds:.0f} s", flush=True)
    return posterior


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--activations", nargs="+", default=["tanh", "relu"])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)

    rows, noise = [], likelihoods.Normal(0.3)
    for activation in options.activations:
        model = SparseBNN(
            5, (6, 6), 20, likelihood_power=0.9, likelihood=noise, activation=activation
        )
        smc = kept(options.out, "smc", fit_smc, model, 0)
        reference = kept(options.out, "mcmc", fit_mcmc, model, 0)
        for seed in range(options.seeds):
            fits = {n: kept(options.out, n, METHODS[n], model, seed) for n in options.methods}
            for name, fit in (fits | {"smc": smc}).items():
                result = compare(fit, reference, X, evidence=smc).to_frame()
                rows.append(result.assign(activation=activation, method=name))
    by_method = pd.concat(rows).groupby(["activation", "method"])[COLUMNS]
    print(by_method.agg(["min", "max"]).round(2).to_string())


if __name__ == "__main__":
    main()
