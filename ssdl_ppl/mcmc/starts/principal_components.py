"""Where chains start among many collinear columns, such as the channels of a spectrum.

Such columns act through small differences, which need large weights that cancel. A factorised guide
cannot hold those, and a chain cannot open them one gate at a time. So the guides are fitted to the
principal components, and their weights are then spread over the columns.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import linalg
from sklearn.utils.extmath import randomized_svd

from ssdl_ppl._runtime.types import Sites
from ssdl_ppl.mcmc.starts.screening import behind_closed_gates
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.models.gates import InputGates

_N_COMPONENTS = 16
"""The guides' inputs. More keep finer differences, and need more columns to span them."""
_MOST_LEFT = 0.01
"""The share of the variance that may lie outside the components, unseen by the guides."""
_MOST_ROWS = 2000
"""Rows that estimate the components. More are slower, and less noisy."""
_FEWEST_COLUMNS = 40
"""With fewer, a guide on the columns themselves does as well."""
_LEAST_SIZE = 1e-4
"""Of a component's sd, as a share of the first one's. Below it float32 has too few digits."""
_LEAST_SCALE = 0.03
"""Of a starting `slab_scale`, which would be 0 for a layer without weights."""


@dataclass(frozen=True)
class Components:
    model: SparseBNN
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
        if not is_default or size < _FEWEST_COLUMNS:
            return None
        sample = X[:: -(-len(X) // _MOST_ROWS)]
        _, sds, directions = randomized_svd(
            sample / len(sample) ** 0.5, _N_COMPONENTS, random_state=0
        )
        held = (sds[: size // 4] ** 2).sum()
        if held <= (1 - _MOST_LEFT) * (sample**2).mean(0).sum():
            return None
        return cls(model, (sds[:, None] * directions)[sds > _LEAST_SIZE * sds[0]], sample)

    def inputs(self, X: np.ndarray) -> np.ndarray:
        """The components' scores, with unit variance."""
        return X @ linalg.pinv(self.axes)

    @property
    def is_clear(self) -> np.ndarray:
        return np.ones(len(self.axes), bool)

    @property
    def narrow(self) -> SparseBNN:
        """The additive path is only linear, since other terms do not carry over to the columns."""
        return self.model.varied(n_features=len(self.axes), gates=InputGates(), n_terms=1)

    def widened(self, values: Sites, rng: np.random.Generator) -> Sites:
        """Values of the whole model, with nearly the function of these of the `narrow` one.

        They read columns that span the components, which differ from chain to chain.
        """
        model, narrow = self.model, self.narrow.network
        assert model.gates is not None
        weighted = self.axes * rng.uniform(0.3, 1, self.axes.shape[1:])
        columns = linalg.qr(weighted, mode="r", pivoting=True)[1][: len(self.axes)]
        own = values["unthresholded"] * narrow.spread(
            np.exp(values["slab_scale"]), np.abs(values["gate"]), np
        )
        shape, theta = model.architecture, np.zeros(model.n_coefficients)
        theta[shape.input_of() == shape.n_features] = own[
            narrow.architecture.input_of() == len(self.axes)
        ]
        wanted = self.inputs(self.sample) @ own[narrow.architecture.readers()].T
        theta[shape.readers()[:, columns]] = linalg.lstsq(self.sample[:, columns], wanted)[0].T
        scale_of, n_scales = model.network.scale_of(), model.network.n_scales
        squares, counts = (np.bincount(scale_of, x, n_scales + 1) for x in (theta**2, theta != 0))
        scales = np.sqrt(squares / counts.clip(1))[:-1].clip(_LEAST_SCALE)
        gate_of = model.gates.gate_of(model.n_features)
        gates = 1.0 * np.isin(range(gate_of.max() + 1), gate_of[columns])
        slab = theta / np.append(scales, 1)[scale_of] + behind_closed_gates(model, gates, rng)
        return values | {"unthresholded": slab, "gate": gates, "slab_scale": np.log(scales)}
