"""How the two public kernels plug into NumPyro's `MCMC`."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
from numpyro import handlers
from numpyro.infer.mcmc import MCMCKernel

from ssdl_ppl._runtime.devices import full_precision
from ssdl_ppl._runtime.types import Model
from ssdl_ppl.mcmc.tempered.density import JointDensity
from ssdl_ppl.models.all_rows import all_rows
from ssdl_ppl.models.problem import Problem
from ssdl_ppl.models.structure import Structure, inspect_model

type Draw = Mapping[str, jax.Array]
type _Args = tuple[object, ...]
type _Kwargs = dict[str, object]


class ModelKernel[State](MCMCKernel):
    """A subclass starts and steps one chain. Its state has the latent sites `z` and a `rng_key`."""

    sample_field = "z"
    default_fields = ("z", "diverging")
    model: Model
    _n_warmup = 0

    @abstractmethod
    def _first(
        self, structure: Structure, joint: JointDensity, key: jax.Array, given: Draw | None
    ) -> State: ...

    @abstractmethod
    def _step(self, structure: Structure, joint: JointDensity, state: State) -> State: ...

    @full_precision()
    def init(
        self,
        rng_key: jax.Array,
        num_warmup: int,
        init_params: Draw | None,
        model_args: _Args,
        model_kwargs: _Kwargs,
    ) -> State:
        """The first state, or with several keys those of vectorised chains."""
        self._n_warmup = num_warmup
        first = self._bound(self._first, rng_key, model_args, model_kwargs)
        return jax.jit(first)(rng_key, init_params)

    @full_precision()
    def sample(self, state: Any, model_args: _Args, model_kwargs: _Kwargs) -> State:
        """One transition."""
        return self._bound(self._step, state.rng_key, model_args, model_kwargs)(state)

    def _bound(
        self, method: Callable[..., State], key: jax.Array, args: _Args, kwargs: _Kwargs
    ) -> Callable[..., State]:
        # Not kept on the kernel: with parallel chains it holds tracers, which cannot be pickled.
        structure = inspect_model(all_rows(self.model), args, kwargs)
        joint = JointDensity.of(Problem.closed(self.model, args, kwargs), structure)
        bound = partial(method, structure, joint)
        return jax.vmap(bound) if jax.random.key_data(key).ndim > 1 else bound

    def postprocess_fn(self, model_args: _Args, model_kwargs: _Kwargs) -> Callable[[Draw], Draw]:
        """What adds the model's deterministic sites, such as `f`, to a draw."""

        @full_precision()
        def with_deterministic(z: Draw) -> Draw:
            model = handlers.substitute(all_rows(self.model), z)
            sites = handlers.trace(model).get_trace(*model_args, **model_kwargs).values()
            return {**z, **{x["name"]: x["value"] for x in sites if x["type"] == "deterministic"}}

        return with_deterministic
