"""Where chains start among many collinear columns, such as the channels of a spectrum.

Such columns act through small differences, which need large weights that cancel. A factorised guide
cannot hold those, and a chain cannot open them one gate at a time. So the guides are fitted to the
principal components, and their weights are then spread over the columns.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import linalg
from sklearn.utils.extmath import randomized_svd

from ssdl_ppl._runtime.types import Sites
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.models.gates import InputGates, draw_gate_site
from ssdl_ppl.posterior.posterior import Posterior

_N_COMPONENTS, _MOST_LEFT, _MOST_ROWS = 16, 0.01, 2000
_N_COLUMNS = 40
"""Open at the start. A unit reads about half of them, which must span the components."""
_LEAST_SIZE = 1e-4
"""Of a component's sd, as a share of the first one's. Below it float32 has too few digits."""
_LEAST_SCALE = 0.03


@dataclass(frozen=True)
class Components:
    axes: np.ndarray
    """The leading directions among the columns, each as long as its sd."""
    sample: np.ndarray
    """Some rows of the table."""

    @classmethod
    def if_collinear(cls, model: SparseBNN, X: np.ndarray) -> Self | None:
        """For many columns, of whose variance a few directions hold nearly all."""
        assert model.gates is not None
        is_default = model.levels is None and model.slab.is_learned and model.n_terms
        size = min(len(X), model.gates.n_gates(X.shape[1]))
        if not is_default or size < _N_COLUMNS:
            return None
        sample = X[:: -(-len(X) // _MOST_ROWS)]
        _, sds, directions = randomized_svd(
            sample / len(sample) ** 0.5, _N_COMPONENTS, random_state=0
        )
        held = (sds[: size // 4] ** 2).sum()
        if held <= (1 - _MOST_LEFT) * (sample**2).mean(0).sum():
            return None
        return cls((sds[:, None] * directions)[sds > _LEAST_SIZE * sds[0]], sample)

    def scores(self, X: np.ndarray) -> np.ndarray:
        """With unit variance."""
        return X @ linalg.pinv(self.axes)

    def _spanning_columns(self, rng: np.random.Generator) -> np.ndarray:
        """Several sets that each span the components. They differ from chain to chain."""
        columns: list[int] = []
        while len(columns) < _N_COLUMNS:
            weights = rng.uniform(0.3, 1, self.axes.shape[1:])
            weights[columns] = 0
            order = linalg.qr(self.axes * weights, mode="r", pivoting=True)[1][: len(self.axes)]
            columns += order[weights[order] > 0].tolist() or [int(weights.argmax())]
        return np.array(columns[:_N_COLUMNS])

    def narrowed(self, model: SparseBNN) -> SparseBNN:
        """The additive path is only linear, since other terms do not carry over to the columns."""
        n_features = len(self.axes)
        narrow = replace(model, n_features=n_features, gates=InputGates(), n_terms=1, n_active=1)
        return replace(narrow, n_active=narrow.n_coefficients // 2)

    def widened_draw(self, guide: Posterior, model: Any) -> Sites:
        """One draw of a guide on the components, as sites of `model` with nearly its function."""
        rng, (narrow,) = np.random.default_rng(guide.seed), guide.structure.networks
        sites = {name: values[0] for name, values in guide.sample(1, guide.seed or 0).items()}
        shape, network = model.architecture, model.network
        is_shared = shape.input_of() == shape.n_features
        was_shared = narrow.architecture.input_of() == narrow.architecture.n_features
        theta, mask = np.zeros((2, model.n_coefficients))
        own = narrow.coefficients(sites)
        theta[is_shared], mask[is_shared] = own[was_shared], sites["mask"][was_shared]
        mask[rng.choice(np.flatnonzero(~is_shared), model.n_active - int(mask.sum()), False)] = 1
        columns = self._spanning_columns(rng)
        wanted = self.scores(self.sample) @ own[narrow.architecture.readers()].T
        for places, values in zip(shape.readers()[:, columns], wanted.T, strict=True):
            is_active = mask[places] > 0
            solve = linalg.pinv(self.sample[:, columns[is_active]], rtol=_LEAST_SIZE / 3)
            theta[places[is_active]] = solve @ values
        scale_of, is_set = network.scale_of(), theta != 0
        squares, counts = (
            np.bincount(scale_of, x, network.n_scales + 1) for x in (theta**2, is_set)
        )
        scales = np.sqrt(squares / counts.clip(1))[:-1].clip(_LEAST_SCALE)
        gate_of = model.gates.gate_of(model.n_features)
        strengths = 1.0 * np.isin(range(gate_of.max() + 1), gate_of[columns])
        return sites | {
            "mask": mask,
            "slab": np.where(is_set, theta / np.append(scales, 1)[scale_of], 1e-9),
            "slab_scale": scales,
            "gate": draw_gate_site(strengths, sites["gate_share"], rng),
        }
