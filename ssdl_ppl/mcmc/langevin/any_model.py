"""What lies outside the networks' priors, read by running the model."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from ssdl_ppl._runtime.pytrees import traced
from ssdl_ppl.mcmc.langevin.table import Coefficients, Free
from ssdl_ppl.mcmc.tempered.density import JointDensity, Outputs, outputs_of
from ssdl_ppl.models.network import Network


@traced("joint")
@dataclass(frozen=True)
class AnyModel:
    """It answers as a `Table` does."""

    joint: JointDensity

    def value(self, thetas: Coefficients, free: Free) -> jax.Array:
        return jnp.add(*self.joint.terms_given(*self._arguments(thetas, free)))

    def value_and_slopes(
        self, thetas: Coefficients, free: Free
    ) -> tuple[jax.Array, tuple[Coefficients, Free]]:
        return jax.value_and_grad(self.value, (0, 1))(thetas, free)

    def latents(self, thetas: Coefficients, free: Free) -> dict[str, jax.Array]:
        trace, _ = self.joint.trace(*self._arguments(thetas, free))
        return {name: trace[name]["value"] for name in free}

    def inputs(self, thetas: Coefficients, free: Free) -> dict[str | None, jax.Array]:
        """The X that the model gives to each network."""
        (sites, outputs), seen = self._arguments(thetas, free), {}

        def recorded(network: Network, X: jax.Array, multipliers: object) -> jax.Array:
            seen[network.name] = X
            return outputs(network, X, 1)

        self.joint.trace(sites, recorded)
        return seen

    def _arguments(self, thetas: Coefficients, free: Free) -> tuple[dict[str, jax.Array], Outputs]:
        """The gates and scales are in `thetas` already, so their sites get constants."""
        sites = dict(free)
        for network in self.joint.networks:
            sites |= {name: jnp.zeros(law.shape()) for name, law in network.hyperpriors().items()}
        return sites, lambda network, X, multipliers: outputs_of(
            network.architecture, thetas[network.name], X
        )
