"""Moving between a whole table and some of its columns."""

from dataclasses import dataclass, replace

import jax
import numpy as np

from ssdl_ppl.distributions.fitted_mask import FittedMask
from ssdl_ppl.guides.family import Params
from ssdl_ppl.guides.moments import LOGIT_GAIN, SURE_LOGIT
from ssdl_ppl.likelihoods import Likelihood
from ssdl_ppl.models.bnn import SparseBNN


@dataclass(frozen=True)
class Narrowing:
    """Some columns of a table, padded with zeros to a `width` that several fits can share."""

    columns: np.ndarray
    width: int
    n_features: int
    among: np.ndarray | None = None
    """Columns whose layout the narrow table keeps, so that a fit to them can be a warm start."""

    def of_table(self, X: np.ndarray) -> np.ndarray:
        if len(self.columns) == self.n_features:
            return X
        narrow = np.zeros((len(X), self.width), jax.dtypes.canonicalize_dtype(float))
        narrow[:, self._places] = X[:, self.columns]
        return narrow

    @property
    def _places(self) -> np.ndarray:
        if self.among is not None:
            return np.searchsorted(self.among, self.columns)
        return self.columns if self.width == self.n_features else np.arange(len(self.columns))

    def positions(self, narrow: SparseBNN, whole: SparseBNN) -> tuple[np.ndarray, np.ndarray]:
        """Where the coefficients that remain lie in the narrow network, and in the whole one.

        Outputs that the whole one lacks are left out too.
        """

        def remaining(model: SparseBNN, inputs: np.ndarray) -> np.ndarray:
            layer, source, target = model.architecture.positions()
            has_source = (layer > 0) | np.isin(source, [*inputs, model.n_features])
            has_target = (layer < len(model.hidden)) | (target < whole.likelihood.n_outputs)
            return np.flatnonzero(has_source & has_target)

        return remaining(narrow, self._places), remaining(whole, self.columns)

    def widened(
        self, narrow: SparseBNN, params: Params, likelihood: Likelihood
    ) -> tuple[SparseBNN, Params]:
        """The same guide for the whole table, with no weight on any other input. S may fall.

        The latents take the names that they have in `likelihood`.
        """
        whole = replace(narrow, n_features=self.n_features, n_active=1, likelihood=likelihood)
        source, target = self.positions(narrow, whole)
        mask = FittedMask(LOGIT_GAIN * params["mask_score"].astype(float), narrow.n_active)
        n_active = int(np.clip(round(mask.mean[source].sum()), 1, len(source)))
        params = params | {"mask_score": mask.coins.clip(-SURE_LOGIT, SURE_LOGIT) / LOGIT_GAIN}
        widened = {
            f"{new}_{role}": params[f"{old}_{role}"]
            for old, new in zip(narrow.likelihood.priors(), likelihood.priors(), strict=True)
            for role in ("loc", "spread")
        }
        for role, otherwise in (("mask_score", -SURE_LOGIT), ("slab_loc", 0), ("slab_spread", 0)):
            widened[role] = np.full(whole.n_coefficients, otherwise, np.float32)
            widened[role][target] = params[role][source]
        return replace(whole, n_active=n_active), widened
