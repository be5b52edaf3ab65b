"""Moving between a whole table and some of its columns."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ssdl_ppl.guides.moments import LOGIT_GAIN, SURE_LOGIT
from ssdl_ppl.guides.spike_slab import SpikeSlabGuide
from ssdl_ppl.inference.variational import VariationalPosterior, as_posterior
from ssdl_ppl.models.bnn import SparseBNN


@dataclass(frozen=True)
class Narrowing:
    """Some columns of a table, padded with zeros to a `width` that several fits can share."""

    columns: np.ndarray
    width: int
    n_features: int

    def of_table(self, X: np.ndarray) -> np.ndarray:
        narrow = np.zeros((len(X), self.width))
        narrow[:, self._places] = X[:, self.columns]
        return narrow

    @property
    def _places(self) -> np.ndarray:
        return self.columns if self.width == self.n_features else np.arange(len(self.columns))

    def positions(self, narrow: SparseBNN) -> tuple[np.ndarray, np.ndarray]:
        """Where the coefficients that remain lie in the narrow network, and in the whole one."""

        def remaining(model: SparseBNN, inputs: np.ndarray) -> np.ndarray:
            layer, source, _ = model.architecture.positions()
            return np.flatnonzero((layer > 0) | np.isin(source, [*inputs, model.n_features]))

        whole = replace(narrow, n_features=self.n_features, n_active=1)
        return remaining(narrow, self._places), remaining(whole, self.columns)

    def widened(
        self, posterior: VariationalPosterior, X: np.ndarray, y: np.ndarray
    ) -> VariationalPosterior:
        """The same guide for the whole table, with no weight on any other input. S may fall."""
        narrow: Any = posterior.model
        source, target = self.positions(narrow)
        n_active = int(
            np.clip(round(posterior.inclusion_probability[source].sum()), 1, len(source))
        )
        model = replace(narrow, n_features=self.n_features, n_active=n_active)
        coins = posterior.laws[0].mask.coins.clip(-SURE_LOGIT, SURE_LOGIT)  # type: ignore[attr-defined]
        params = posterior.params | {"mask_score": coins / LOGIT_GAIN}
        for role, otherwise in (("mask_score", -SURE_LOGIT), ("slab_loc", 0), ("slab_spread", 0)):
            values = np.full(model.n_coefficients, otherwise, np.float32)
            values[target] = params[role][source]
            params[role] = values
        whole: Any = as_posterior(
            model, SpikeSlabGuide(model), params, X, y, seed=posterior.seed or 0
        )
        whole.take_history(posterior)
        return whole
