"""The relaxed guide under NumPyro's own SVI. Gradients pass straight through exact masks."""

import jax
import optax
from numpyro.infer import SVI
from problem import N_STEPS, X, model, report, y

from ssdl_ppl import SparseELBO, SpikeSlabGuide, as_posterior

guide = SpikeSlabGuide(model, mask="relaxed")
svi = SVI(model, guide, optax.adam(optax.cosine_decay_schedule(0.03, N_STEPS)), SparseELBO(N_STEPS))
params = svi.run(jax.random.key(0), N_STEPS, X, y, progress_bar=False).params
result = report(as_posterior(model, guide, params, X, y))
