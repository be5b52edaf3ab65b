"""Whether the default sampler is right, and whether its answers repeat from seed to seed.

python benchmarks/sampler.py DATA_FOLDER OUT_FOLDER [--only reference seeds]

The folder holds `regression`, as accuracy.py reads it, and `everyday`, as everyday.py does.
"""

import argparse
import warnings
from pathlib import Path

import jax
import numpy as np
from numpyro.infer import MCMC, NUTS
from problems import load_fold, load_split
from results import resumed
from sklearn.datasets import load_diabetes

from ssdl_ppl import SparseBNNClassifier, SparseBNNRegressor, SparseLangevin, compare
from ssdl_ppl.estimators.tabular import standardised
from ssdl_ppl.posterior.diagnostics import worst_case

N_SEEDS = 6


def small_problem(name: str) -> tuple[type, np.ndarray, np.ndarray]:
    rng = np.random.default_rng(len(name))
    X = rng.normal(size=(80, 4))
    if name == "classes":
        X[:, 1] = 0.95 * X[:, 0] + 0.31 * X[:, 1]
        return (
            SparseBNNClassifier,
            X,
            1 * (rng.logistic(size=80) < 2 * X[:, 0] + abs(X[:, 2]) - 0.8),
        )
    if name == "interaction":
        y = np.tanh(2 * X[:, 0]) + 0.3 * X[:, 1] * X[:, 2] + rng.normal(0, 0.6, 80)
    else:
        y = np.sin(1.5 * X[:, 0]) + 0.12 * X[:, 1] + rng.normal(0, 0.3, 80)
    return SparseBNNRegressor, X, y


def reference(folder: Path, out: Path) -> None:
    """The default's chains, and a long run of their kernel, against NumPyro's NUTS."""

    def measure(name: str) -> dict:
        kind, X, y = small_problem(name)
        fit = kind((4, 4), random_state=0).fit(X, y)
        model, X = fit.posteriors_[0].model, standardised(fit, X)
        y = fit.fitted_.target.scaling.apply(y) if kind is SparseBNNRegressor else y
        draws = {}
        for kernel in (NUTS(model, max_tree_depth=8), SparseLangevin(model)):
            sizes = {"num_warmup": 500, "num_samples": 3000, "num_chains": 4}
            mcmc = MCMC(kernel, chain_method="sequential", progress_bar=False, **sizes)
            mcmc.run(jax.random.key(0), X, y)
            sites = jax.device_get(mcmc.get_samples(group_by_chain=True))
            draws[type(kernel).__name__] = sites["f"], model.network.connections(sites).mean((0, 1))
        ours = np.array([own.sample_outputs(X, 500) for own in fit.posteriors_])
        draws["default"] = ours, fit.feature_inclusion_
        means = {key: f.reshape(*f.shape[:3], -1)[..., 0] for key, (f, _) in draws.items()}
        row = {"rhat": worst_case(means["NUTS"])[0]}
        for key in ("default", "SparseLangevin"):
            found = compare(*(means[own].reshape(-1, len(X)) for own in (key, "NUTS")), X)
            row[f"{key}_inclusion"] = np.abs(draws[key][1] - draws["NUTS"][1]).max()
            row |= {f"{key}_mean_error": found.mean_error, f"{key}_sd_ratio": found.sd_ratio}
        return row

    jobs = [{"name": name} for name in ("interaction", "classes", "wave")]
    print(resumed(out / "reference.csv", jobs, measure).round(3).T)


def seeds(folder: Path, out: Path) -> None:
    """The spread over seeds, beside the errors that the fits state."""

    def measure(name: str) -> dict:
        if name == "diabetes":
            X, y = load_diabetes(return_X_y=True)
            X, y, new = X[:400], y[:400], X[400:]
        elif paths := list(folder.glob(f"everyday/*/{name}.csv")):
            X, y, is_test = load_fold(paths[0], 0)
            X, y, new = X[~is_test], y[~is_test], X[is_test]
        else:
            X, y, new, _ = load_split(folder / "regression", name, 0)
        kind = SparseBNNClassifier if name == "attrition" else SparseBNNRegressor
        fits = [kind(random_state=seed).fit(X, y) for seed in range(N_SEEDS)]
        draws = [fit.to_arviz(new)["posterior"]["f"].to_numpy() for fit in fits]
        draws = [f.reshape(-1, len(new), f[0, 0, 0].size)[..., -1] for f in draws]
        means = [
            fit.predict(new) if kind is SparseBNNRegressor else fit.predict_proba(new)[:, -1]
            for fit in fits
        ]
        moves = np.var(means, axis=0, ddof=1) / np.mean([f.var(0) for f in draws], axis=0)
        spread = np.std([fit.feature_inclusion_ for fit in fits], axis=0, ddof=1)
        stated = np.mean([fit.feature_inclusion_se_**2 for fit in fits], axis=0)
        errors = [fit.diagnostics_.monte_carlo_error for fit in fits]
        return {
            "chains": np.mean([len(fit.posteriors_) for fit in fits]),
            "prediction": np.sqrt(moves.mean()),
            "prediction_stated": np.sqrt(np.mean(np.square(errors))),
            "worst_inclusion": spread.max(),
            "inclusion": np.sqrt(np.mean(spread**2)),
            "inclusion_stated": np.sqrt(stated.mean()),
        }

    names = "diabetes", "wine_red", "energy", "concrete", "college", "attrition"
    print(resumed(out / "seeds.csv", [{"name": name} for name in names], measure).round(3))


PARTS = {part.__name__: part for part in (reference, seeds)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--only", nargs="+", choices=list(PARTS), default=list(PARTS))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in options.only:
        PARTS[name](options.folder, options.out)


if __name__ == "__main__":
    main()
