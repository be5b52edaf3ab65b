"""The training objective, as a loss for NumPyro's SVI."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from numpyro import handlers
from numpyro.infer.elbo import ELBO

from ssdl_ppl._runtime import limits
from ssdl_ppl._runtime.own_warnings import warn
from ssdl_ppl._runtime.types import Array, Message, Model, Scalar
from ssdl_ppl.distributions.hashed_noise import Noise
from ssdl_ppl.errors import ConvergenceWarning, InputError
from ssdl_ppl.guides.factorised import TRAINING_SITE, FactorisedGuide
from ssdl_ppl.guides.families.base import Params, Phase
from ssdl_ppl.guides.spike_slab import SpikeSlabGuide
from ssdl_ppl.models.architecture import Architecture
from ssdl_ppl.models.layers import propagate, rows_last
from ssdl_ppl.models.network import Multipliers, Network, replace_networks
from ssdl_ppl.models.problem import log_terms
from ssdl_ppl.models.rows_last import by_row, path_rows_last, terms_rows_last
from ssdl_ppl.svi.schedule import Schedule

type Moments = dict[str | None, tuple[jax.Array, jax.Array | None]]
"""By network name: its coefficients' means and variances, or exact values and None."""


class SparseELBO(ELBO):
    """The loss that trains a `SpikeSlabGuide` under NumPyro's own `SVI`.

    Its value is a training objective and **not a bound**: it can lie above the log evidence. For
    the ELBO, pass the result to `as_posterior`.

    The log-likelihood must be a sum over the rows that go into each network, because every row
    gets its own noise.

    Parameters
    ----------
    n_steps : int, optional
        The length of the run. Given it, the loss follows the dense-to-sparse schedule, counting
        steps in a `mutable` site. Without it the budget is S from the start, which suits linear
        and nearly dense models only.
    schedule : Schedule, optional
        By default the budget shrinks over the first half of the run, sooner than in `fit_svi`.

    Examples
    --------
    >>> import numpy as np, optax
    >>> from numpyro.infer import SVI
    >>> from ssdl_ppl import SparseBNN, as_posterior
    >>> X = np.random.default_rng(0).normal(size=(100, 4))
    >>> model = SparseBNN(4, (), 1, likelihood_power=0.9)
    >>> guide = SpikeSlabGuide(model)
    >>> svi = SVI(model, guide, optax.adam(0.01), SparseELBO(1000))
    >>> params = svi.run(jax.random.key(0), 1000, X, X[:, 2], progress_bar=False).params
    >>> as_posterior(model, guide, params, X, X[:, 2]).feature_inclusion.round()
    array([0., 0., 1., 0.])
    """

    can_infer_discrete = True

    def __init__(self, n_steps: int | None = None, schedule: Schedule | None = None) -> None:
        if n_steps is None and schedule is not None:
            raise InputError("A schedule needs n_steps, because its phases are shares of the run.")
        if n_steps is not None and not isinstance(n_steps, jax.core.Tracer):
            limits.effort("n_steps", n_steps, "steps")
        self.n_steps, self.schedule = n_steps, schedule
        super().__init__()

    def loss_with_mutable_state(
        self,
        rng_key: jax.Array,
        param_map: dict[str, Any],
        model: Model,
        guide: object,
        *args: object,
        **kwargs: object,
    ) -> dict[str, object]:
        """What `SVI` calls at each step. `param_map` has the parameters and the mutable state."""
        if isinstance(guide, SpikeSlabGuide):
            guide = guide.factorised(*args, **kwargs)
        if not isinstance(guide, FactorisedGuide):
            raise InputError(f"SparseELBO trains a SpikeSlabGuide, not {guide!r}.")
        # `SVI.evaluate` passes no state, and gets the objective of the last phase.
        state = param_map.get(TRAINING_SITE) or guide.training_state() | {"step": self.n_steps or 0}
        schedule = self.schedule or Schedule.for_any_optimiser(guide.harden_at)
        progress = 1.0 if self.n_steps is None else state["step"] / self.n_steps
        phases = self._phases(guide, param_map, state, schedule, progress)
        params = _with_gates_held(guide, param_map, progress < schedule.shrink_from)
        step = _Step(lambda: model(*args, **kwargs), guide, params, phases, rng_key, Noise(rng_key))
        state = state | {"step": state["step"] + 1, "tilts": jnp.stack([p.tilt for p in phases])}
        return {"loss": -step.objective(), "mutable_state": {TRAINING_SITE: state}}

    def _phases(
        self,
        guide: FactorisedGuide,
        params: Mapping[str, Array],
        state: Mapping[str, jax.Array],
        schedule: Schedule,
        progress: Scalar,
    ) -> list[Phase]:
        if self.n_steps is None:
            _warn_of_collapse(guide)
        hard = jnp.asarray(self.n_steps is not None and progress >= schedule.harden_at)
        phases = []
        for i, (family, own) in enumerate(guide.by_family(params)):
            budget = schedule.budget(progress, state["first_budgets"][i], family.network.n_active)
            tilt = family.tilt(own, budget, state["tilts"][i])
            phases.append(Phase(budget, tilt, schedule.kl_weight(progress), hard))
        return phases


def _with_gates_held(
    guide: FactorisedGuide, params: Mapping[str, Array], is_held: bool | jax.Array
) -> Params:
    """The parameters, with no gradient for the input gates while `is_held`.

    A closed gate has no gradient, so one that closed before its input was tried would stay closed.
    """
    networks = [family.network for family in guide.families]
    sites = {network.site(role) for network in networks for role in ("gate", "gate_share")}
    held = dict(params)
    for factor, own in guide.by_latent(params):
        if factor.latent.name in sites:
            for role, value in own.items():
                fixed = jax.lax.stop_gradient(value)
                held[f"{factor.latent.name}_{role}"] = jnp.where(is_held, fixed, value)
    return held


@dataclass(frozen=True)
class _Step:
    """One noisy evaluation of the objective."""

    run_model: Callable[[], object]
    guide: FactorisedGuide
    params: Params
    phases: list[Phase]
    key: jax.Array
    noise: Noise

    def objective(self) -> jax.Array:
        values, entropy = dict(self.params), jnp.zeros(())
        for factor, own in self.guide.by_latent(self.params):
            normal = self.noise.normal(own["loc"].shape)
            values[factor.latent.name], factor_entropy = factor.draw(own, normal)
            entropy += factor_entropy
        families = self.guide.by_family(self.params)

        def expected(moments: Moments) -> jax.Array:
            """Each family in turn averages over its network, given the earlier ones."""
            if len(moments) == len(families):
                return self._log_joint(values, moments)
            family, own = families[len(moments)]
            return family.objective(
                own,
                self.phases[len(moments)],
                self.noise,
                lambda mean, variance: expected(moments | {family.network.name: (mean, variance)}),
            )

        return expected({}) + entropy

    def _log_joint(self, values: Params, moments: Moments) -> jax.Array:
        def outputs(network: Network, X: jax.Array, multipliers: Multipliers) -> jax.Array:
            mean, variance = moments[network.name]
            mean = mean * multipliers
            if variance is None:
                return network.architecture.forward(mean, X)
            variance = variance * multipliers**2
            return _noisy_forward(network.architecture, mean, variance, X, self.noise)

        def minibatch(site: Message) -> jax.Array | None:
            # NumPyro's own draw costs O(rows) a step.
            is_subsampled = site["type"] == "plate" and site["value"] is None
            return self.noise.rows(*site["args"]) if is_subsampled else None

        with (
            handlers.trace() as trace,
            handlers.seed(rng_seed=self.key),
            handlers.substitute(data=values),
            handlers.substitute(substitute_fn=minibatch),
            replace_networks(outputs),
        ):
            self.run_model()
        log_prior, log_likelihood = log_terms(trace)
        return log_prior + log_likelihood


def _noisy_forward(
    architecture: Architecture, mean: jax.Array, variance: jax.Array, X: jax.Array, noise: Noise
) -> jax.Array:
    """Local reparametrisation: each row draws its pre-activations, for a less noisy gradient."""
    (means, path), (variances, path_variance) = map(architecture.split, (mean, variance))

    def drawn(depth: int, h: jax.Array) -> jax.Array:
        centre, spread = rows_last(means[depth], h), rows_last(variances[depth], h**2)
        if depth == len(architecture.hidden) and architecture.n_terms:
            terms = terms_rows_last(inputs, architecture.n_terms).reshape(len(path), -1)
            centre += path_rows_last(path, terms)
            spread += path_rows_last(path_variance, terms**2)
        # The floor keeps the root's gradient finite at a unit with nothing active.
        return centre + jnp.sqrt(spread + 1e-12) * noise.nearly_normal(centre.shape[::-1]).T

    inputs = X.T
    return by_row(propagate(range(len(means)), inputs, drawn, architecture.activation, jnp))


def _warn_of_collapse(guide: FactorisedGuide) -> None:
    for family in guide.families:
        network = family.network
        is_deep = family.is_scheduled and network.architecture.hidden
        if is_deep and 2 * network.n_active < network.n_coefficients:
            warn(
                f"Training starts with only {network.n_active} of {network.n_coefficients} "
                "coefficients active, and may collapse to a constant. Pass n_steps to SparseELBO, "
                "so that it starts dense.",
                ConvergenceWarning,
            )
