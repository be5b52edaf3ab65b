"""What the two public kernels share."""

from collections.abc import Callable

import jax
from numpyro import handlers
from numpyro.infer.mcmc import MCMCKernel

from ssdl_ppl._runtime.devices import full_precision
from ssdl_ppl._runtime.types import Model
from ssdl_ppl.models.all_rows import all_rows


class ModelKernel(MCMCKernel):
    """Its state has the model's latent sites as `z`."""

    sample_field = "z"
    default_fields = ("z", "diverging")
    model: Model

    def postprocess_fn(
        self, model_args: tuple[object, ...], model_kwargs: dict[str, object]
    ) -> Callable[[dict[str, jax.Array]], dict[str, jax.Array]]:
        """How `MCMC` completes a draw.

        Parameters
        ----------
        model_args, model_kwargs
            The model's arguments.

        Returns
        -------
        callable
            Adds the model's deterministic sites, such as `f`, to a dict of its latent ones.
        """

        @full_precision()
        def with_deterministic(z: dict[str, jax.Array]) -> dict[str, jax.Array]:
            trace = handlers.trace(handlers.substitute(all_rows(self.model), z)).get_trace(
                *model_args, **model_kwargs
            )
            return z | {
                n: site["value"] for n, site in trace.items() if site["type"] == "deterministic"
            }

        return with_deterministic
