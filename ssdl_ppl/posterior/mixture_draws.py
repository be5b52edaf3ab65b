"""Fresh draws from a mixture of fitted guides."""

from collections.abc import Sequence
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import handlers

from ssdl_ppl._runtime.types import Sites
from ssdl_ppl.io.storage import Record
from ssdl_ppl.posterior.guide_draws import GuideDraws
from ssdl_ppl.posterior.source import DrawSource


class MixtureDraws(DrawSource):
    """The components are of one family, and the heaviest is first."""

    def __init__(self, components: Sequence[GuideDraws], weights: np.ndarray) -> None:
        super().__init__(components[0].structure)
        self.components, self.weights = list(components), weights

    @cached_property
    def inclusion_probability(self) -> np.ndarray:
        return self.weights @ [component.inclusion_probability for component in self.components]

    def draw(self, rng: np.random.Generator, n_draws: int, *, whole_slab: bool = True) -> Sites:
        counts = zip(self.components, rng.multinomial(n_draws, self.weights), strict=True)
        parts = [own.draw(rng, count, whole_slab=whole_slab) for own, count in counts if count]
        order = rng.permutation(n_draws)
        return {name: np.concatenate([part[name] for part in parts])[order] for name in parts[0]}

    def guide(self, *args: object, **kwargs: object) -> None:
        """A NumPyro guide for `Predictive`. Its density is one component's, and no mixture's."""
        chosen = jax.random.choice(numpyro.prng_key(), len(self.weights), p=self.weights)
        stacked = jax.tree.map(lambda *x: jnp.stack(x), *(own.params for own in self.components))
        with handlers.substitute(data={name: x[chosen] for name, x in stacked.items()}):
            self.components[0].guide(*args, **kwargs)

    def to_record(self) -> Record:
        others = [component.params for component in self.components[1:]]
        return self.components[0].to_record() | {"other_params": others, "weights": self.weights}
