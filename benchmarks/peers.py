"""Other people's regressors. Each maps standardised data to Gaussians for the test rows.

A peer returns means and sds of shape (draws, rows), which stand for an equal mixture.
"""

import numpy as np
from scipy import stats
from scipy.special import logsumexp


def bart(X, y, X_test, seed):
    from bartz.BART import gbart

    X, y, X_test = (values.astype(np.float32) for values in (X, y, X_test))
    options = {"nskip": 1000, "sparse": X.shape[1] > 50, "printevery": None}
    fit = gbart(X, y, x_test=X_test, seed=seed, **options)
    return fit.yhat_test, fit.sigma_[:, None]


def bde(X, y, X_test, seed):
    from bde import BdeRegressor

    fit = BdeRegressor(
        n_members=4,
        hidden_layers=[16, 16],
        epochs=2000,
        patience=100,
        lr=3e-3,
        warmup_steps=5000,
        n_samples=1000,
        n_thinning=10,
        seed=seed,
    ).fit(X, y)
    outputs = np.reshape(fit.predict(X_test, raw=True), (-1, len(X_test), 2))
    return outputs[..., 0], np.logaddexp(0, outputs[..., 1]) + 1e-6


def gp(X, y, X_test, seed):
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

    kernel = ConstantKernel() * Matern(np.ones(X.shape[1]), nu=2.5) + WhiteKernel()
    mean, sd = GaussianProcessRegressor(kernel).fit(X, y).predict(X_test, return_std=True)
    return mean[None], sd[None]


def ngboost(X, y, X_test, seed):
    from ngboost import NGBRegressor

    law = NGBRegressor(random_state=seed, verbose=False).fit(X, y).pred_dist(X_test).params
    return law["loc"][None], law["scale"][None]


def _dense_network(n_features, batch_size, seed):
    """A 32-32 ReLU network in plain NumPyro: the model, its forward pass and a start."""
    import jax
    import numpyro
    import numpyro.distributions as dist

    shapes = [(n_features, 32), (32, 32), (32, 1)]

    def forward(sites, h):
        for i in range(len(shapes)):
            h = (jax.nn.relu(h) if i else h) @ sites[f"w{i}"] + sites[f"b{i}"]
        return h[:, 0]

    def model(X, y):
        sites = {}
        for i, shape in enumerate(shapes):
            for name, size in ((f"w{i}", shape), (f"b{i}", shape[1:])):
                sites[name] = numpyro.sample(name, dist.Normal().expand(size).to_event())
        sd = numpyro.sample("sd", dist.HalfNormal(1))
        with numpyro.plate("rows", len(X), subsample_size=min(batch_size, len(X))):
            X, y = numpyro.subsample(X, event_dim=1), numpyro.subsample(y, event_dim=0)
            numpyro.sample("y", dist.Normal(forward(sites, X), sd), obs=y)

    rng, start = np.random.default_rng(seed), {"sd": 0.5}
    for i, shape in enumerate(shapes):
        start |= {f"w{i}": rng.normal(0, shape[0] ** -0.5, shape), f"b{i}": np.zeros(shape[1])}
    return model, jax.vmap(forward, (0, None)), numpyro.infer.init_to_value(values=start)


def autonormal(X, y, X_test, seed):
    import jax
    import optax
    from numpyro.infer import SVI, Trace_ELBO
    from numpyro.infer.autoguide import AutoNormal

    model, forward, start = _dense_network(X.shape[1], 128, seed)
    guide = AutoNormal(model, init_loc_fn=start, init_scale=0.01)
    svi = SVI(model, guide, optax.adam(optax.cosine_decay_schedule(0.01, 12_000)), Trace_ELBO())
    data, key = jax.device_put((X, y)), jax.random.key(seed)
    params = svi.run(key, 12_000, *data, progress_bar=False).params
    draws = guide.sample_posterior(key, params, sample_shape=(200,))
    return forward(draws, X_test), draws["sd"][:, None]


def nuts(X, y, X_test, seed):
    import jax
    from numpyro.infer import MCMC, NUTS

    model, forward, start = _dense_network(X.shape[1], len(X), seed)
    kernel = NUTS(model, init_strategy=start)
    chain = MCMC(kernel, num_warmup=300, num_samples=300, progress_bar=False)
    chain.run(jax.random.key(seed), *jax.device_put((X, y)))
    draws = chain.get_samples()
    return forward(draws, X_test), draws["sd"][:, None]


PEERS = {peer.__name__: peer for peer in (bart, bde, gp, ngboost, autonormal, nuts)}


def is_affordable(method: str, n_rows: int, n_features: int) -> bool:
    if method == "gp":
        return n_rows <= 1000 and n_features <= 20
    return method not in ("bde", "nuts") or n_rows <= 1000


def peer_scores(method, X, y, X_test, y_test, seed) -> dict:
    if not is_affordable(method, *X.shape):
        return {}
    centre, scale = X.mean(0), np.where(X.std(0) > 0, X.std(0), 1)
    scaled = (X - centre) / scale, (y - y.mean()) / y.std(), (X_test - centre) / scale
    means, sds = (np.asarray(values, float) for values in PEERS[method](*scaled, seed))
    laws = stats.norm(y.mean() + y.std() * means, y.std() * sds)
    distance = np.abs(2 * laws.cdf(y_test).mean(0) - 1)
    return {
        "n_rows": len(y_test),
        "rmse": np.sqrt(np.mean((laws.mean().mean(0) - y_test) ** 2)),
        "log_density": logsumexp(laws.logpdf(y_test), axis=0, b=1 / len(means)).mean(),
        "coverage95": np.mean(distance <= 0.95),
        "coverage50": np.mean(distance <= 0.5),
    }
