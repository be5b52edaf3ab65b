"""Every guide family and SMC against MCMC, on a network of a size that people would use.

python benchmarks/reference.py [--activations tanh relu] [--seed 0] [--out FOLDER]
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from ssdl_ppl import SparseBNN, SpikeSlabGuide, compare, fit_mcmc, fit_smc, fit_svi, likelihoods
from ssdl_ppl.analysis.figures import plot_comparisons

FAMILIES = [
    (mask, covariance) for mask in ("moments", "relaxed") for covariance in ("diagonal", "full")
]
COLUMNS = [
    "guide",
    "mean_error",
    "sd_ratio",
    "wasserstein",
    "inclusion_error",
    "elbo_gap",
    "seconds",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--activations", nargs="+", default=["tanh", "relu"])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, help="a folder for the fits and the figures")
    options = parser.parse_args()
    rng = np.random.default_rng(options.seed)
    X = rng.uniform(-1, 1, (200, 5))
    y = np.sin(2 * X[:, 0]) + X[:, 1] ** 2 + rng.normal(0, 0.3, 200)

    for activation in options.activations:
        noise = likelihoods.Normal(0.3)
        model = SparseBNN(
            5, (6, 6), 20, likelihood_power=0.9, likelihood=noise, activation=activation
        )
        reference = fit_mcmc(model, X, y, seed=options.seed)
        print(activation, reference, f"{reference.seconds:.0f} s", flush=True)
        smc = fit_smc(model, X, y, seed=options.seed)
        print(activation, smc, f"{smc.seconds:.0f} s", flush=True)
        guides = [SpikeSlabGuide(model, mask=mask, covariance=cov) for mask, cov in FAMILIES]
        fits = [smc, *(fit_svi(model, X, y, guide=guide, seed=options.seed) for guide in guides)]
        comparisons = [compare(fit, reference, X, evidence=smc) for fit in fits]
        table = pd.concat([comparison.to_frame() for comparison in comparisons])
        print(table[COLUMNS].round(2).to_string(index=False))
        print(f"noise floor {comparisons[0].noise_floor:.2f}", flush=True)
        if options.out:
            reference.save(options.out / f"{activation}_mcmc.ssdl")
            smc.save(options.out / f"{activation}_smc.ssdl")
            plot_comparisons(comparisons[:3]).savefig(options.out / f"{activation}.png", dpi=90)


if __name__ == "__main__":
    main()
