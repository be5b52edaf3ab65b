"""Each undocumented library interface. A failure here means that an upgrade changed it."""

import jax
import jax.numpy as jnp
import joblib
import numpyro
import numpyro.distributions as dist
import optax
import pytest
from numpyro.handlers import Messenger
from numpyro.infer import MCMC, SA, SVI, Trace_ELBO

from ssdl_ppl._runtime import private_apis


@pytest.mark.parametrize("is_large", [False, True])
def test_xla_still_takes_the_loop_options(is_large):
    options = private_apis.loop_options(is_large, reads_much=False)
    assert options, "XLA refuses an option: steps will be half as fast"


def test_a_loop_that_reads_much_has_no_kernels_that_lose_memory():
    options = private_apis.loop_options(False, reads_much=True)
    lowered = jax.jit(lambda x: (x @ x.T, x.sum(1))).lower(jnp.ones((600, 1500)))
    assert options, "XLA refuses an option"
    assert "ynn_fusion" not in lowered.compile(options).as_text(), (
        "long tables will fill the memory"
    )


@pytest.fixture
def svi():
    def guide():
        private_apis.mutable_site("state", {"step": jnp.zeros(())})
        numpyro.sample("x", dist.Normal(numpyro.param("loc", 0.0)))

    return SVI(lambda: numpyro.sample("x", dist.Normal()), guide, optax.adam(0.1), Trace_ELBO())


def test_an_svi_states_parameters_can_be_set(svi):
    state = svi.init(jax.random.key(0))
    private_apis.optax_params(state)["loc"] = 3.0
    assert svi.get_params(state) == {"loc": 3.0}, "NumPyro keeps an Optax state in another layout"


def test_svi_carries_a_mutable_site(svi):
    state = svi.init(jax.random.key(0)).mutable_state
    assert state == {"state": {"step": 0}}, "SparseELBO can no longer count its steps"


def test_handlers_get_a_message_of_our_own_type():
    class answer(Messenger):
        def process_message(self, msg):
            msg["value"] = 5

    message = {"type": "ours", "fn": abs, "args": (-2,), "kwargs": {}, "value": None}
    assert private_apis.send_to_handlers(dict(message)) == 2, "NumPyro no longer calls its fn"
    with answer():
        assert private_apis.send_to_handlers(message) == 5, "handlers no longer see the message"


def test_joblib_tells_whether_jobs_are_configured():
    assert private_apis.configured_n_jobs() is None, "joblib now has a default of its own"
    with joblib.parallel_config(n_jobs=3):
        assert private_apis.configured_n_jobs() == 3, "parallel_config would be ignored"


def test_joblib_tells_whether_jobs_get_processes():
    assert not private_apis.jobs_get_processes(), "a study would run NumPyro on several threads"
    with joblib.parallel_config(backend="loky"):
        assert private_apis.jobs_get_processes(), "a study would leave the processes idle"


def test_an_mcmc_keeps_its_models_arguments():
    kernel = SA(lambda loc, scale: numpyro.sample("x", dist.Normal(loc, scale)))
    mcmc = MCMC(kernel, num_warmup=0, num_samples=1, progress_bar=False)
    assert private_apis.mcmc_arguments(mcmc) is None, "an MCMC that has not run would be read"
    mcmc.run(jax.random.key(0), 1.0, scale=2.0)
    assert private_apis.mcmc_arguments(mcmc) == ((1.0,), {"scale": 2.0}), "they have moved"
