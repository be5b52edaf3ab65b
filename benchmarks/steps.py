"""The time of one `fit_svi` on the device that JAX has, first with compilation and then without.

python benchmarks/steps.py [--rows 1000000] [--hidden 256 256] [--batch-size 4096]
"""

import argparse
import time
import warnings

import jax
import numpy as np

from ssdl_ppl import ConvergenceWarning, SparseBNN, fit_svi


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--hidden", type=int, nargs="+", default=[32, 32])
    parser.add_argument("--n-active", type=int, default=150)
    parser.add_argument("--batch-size", type=int)
    parser.add_argument("--steps", type=int, default=6000)
    parser.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)

    rng = np.random.default_rng(0)
    X = rng.normal(size=(options.rows, 20))
    y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] / 2 + rng.normal(0, 0.3, len(X))
    model = SparseBNN(20, options.hidden, options.n_active, likelihood_power=0.99)
    print(jax.devices()[0].device_kind, f"JAX {jax.__version__}", vars(options))
    for repeat in range(options.repeats):
        started = time.perf_counter()
        posterior = fit_svi(
            model,
            X,
            y,
            n_steps=options.steps,
            batch_size=options.batch_size,
            n_starts=1,
            progress=False,
        )
        seconds = time.perf_counter() - started
        used = np.flatnonzero(posterior.feature_inclusion > 0.5).tolist()
        print(f"fit {repeat + 1}: {seconds:.1f} s, {posterior}, inputs {used}", flush=True)


if __name__ == "__main__":
    main()
