"""A posterior that is a fixed set of draws."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np

from ssdl_ppl.errors import InputError
from ssdl_ppl.inference.posterior import Posterior, Sites
from ssdl_ppl.models.records import Setting
from ssdl_ppl.models.structure import Structure
from ssdl_ppl.storage import Record


class SampledPosterior(Posterior):
    """Holds `draws`: every latent site, with leading axes (chain, draw)."""

    kind = "sampled"

    def __init__(
        self,
        setting: Setting,
        structure: Structure,
        draws: Sites,
        *,
        seed: int | None,
        seconds: float,
        params: dict[str, Any] | None = None,
        elbo: tuple[float, float] | None = None,
    ) -> None:
        super().__init__(setting, structure, seed, seconds)
        self.draws, self.params = draws, params or {}
        if elbo is not None:
            self.elbo, self.elbo_se = elbo

    @cached_property
    def pooled(self) -> Sites:
        """The draws of all chains on one axis."""
        return {name: x.reshape(-1, *x.shape[2:]) for name, x in self.draws.items()}

    def _draw(self, rng: np.random.Generator, n_draws: int, *, whole_slab: bool = True) -> Sites:
        # No draw repeats until all have been used.
        n_held = len(next(iter(self.pooled.values())))
        chosen = np.resize(rng.permutation(n_held), n_draws)
        return {name: values[chosen] for name, values in self.pooled.items()}

    def _mask_average(self, statistic: Callable[[Sites], np.ndarray]) -> np.ndarray:
        return statistic(self.pooled).mean(0)

    def _point_estimates(self) -> dict[str, Any]:
        return self.params

    def to_record(self) -> Record:
        elbo = [self.elbo, self.elbo_se] if hasattr(self, "elbo") else None
        return self._shared_record() | {"draws": self.draws, "params": self.params, "elbo": elbo}

    @classmethod
    def from_record(cls, record: Record, model: Callable[..., Any] | None) -> Self:
        setting = Setting.from_record(record["setting"], model)
        structure = setting.blank_problem().structure()
        if set(structure.site_names) != set(record["draws"]):
            raise InputError(
                f"The file holds the sites {sorted(record['draws'])}, "
                f"but the model has {sorted(structure.site_names)}."
            )
        return cls(setting, structure, **{k: v for k, v in record.items() if k != "setting"})
