"""Where chains start among many collinear columns, such as the channels of a spectrum.

Such columns act through small differences, which need large weights that cancel. A factorised guide
cannot hold those, and a chain cannot open them one gate at a time. So the guides are fitted to the
principal components, and their weights are then spread over the columns.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import linalg
from sklearn.utils.extmath import randomized_svd

from ssdl_ppl._runtime.types import Sites
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.models.gates import InputGates, draw_gate_site
from ssdl_ppl.posterior.posterior import Posterior


@dataclass(frozen=True)
class ComponentSettings:
    """When columns count as collinear, and how a start is spread over them."""

    n_components: int = 16
    """The guides' inputs. More keep finer differences, and need more columns to span them."""
    most_left: float = 0.01
    """The share of the variance that may lie outside the components, unseen by the guides."""
    most_rows: int = 2000
    """Rows that estimate the components. More are slower, and less noisy."""
    n_columns: int = 40
    """Open at the start. A unit reads about half of them, which must span the components."""
    least_size: float = 1e-4
    """Of a component's sd, as a share of the first one's. Below it float32 has too few digits."""
    least_scale: float = 0.03
    """Of a starting `slab_scale`, which would be 0 for a layer without weights."""


SETTINGS = ComponentSettings()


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
        if not is_default or size < SETTINGS.n_columns:
            return None
        sample = X[:: -(-len(X) // SETTINGS.most_rows)]
        _, sds, directions = randomized_svd(
            sample / len(sample) ** 0.5, SETTINGS.n_components, random_state=0
        )
        held = (sds[: size // 4] ** 2).sum()
        if held <= (1 - SETTINGS.most_left) * (sample**2).mean(0).sum():
            return None
        return cls((sds[:, None] * directions)[sds > SETTINGS.least_size * sds[0]], sample)

    def scores(self, X: np.ndarray) -> np.ndarray:
        """With unit variance."""
        return X @ linalg.pinv(self.axes)

    def _spanning_columns(self, rng: np.random.Generator) -> np.ndarray:
        """Several sets that each span the components. They differ from chain to chain."""
        columns: list[int] = []
        while len(columns) < SETTINGS.n_columns:
            weights = rng.uniform(0.3, 1, self.axes.shape[1:])
            weights[columns] = 0
            order = linalg.qr(self.axes * weights, mode="r", pivoting=True)[1][: len(self.axes)]
            columns += order[weights[order] > 0].tolist() or [int(weights.argmax())]
        return np.array(columns[: SETTINGS.n_columns])

    def narrowed(self, model: SparseBNN) -> SparseBNN:
        """The additive path is only linear, since other terms do not carry over to the columns."""
        n_features = len(self.axes)
        narrow = replace(model, n_features=n_features, gates=InputGates(), n_terms=1, n_active=1)
        return replace(narrow, n_active=narrow.n_coefficients // 2)

    def widened_draw(self, guide: Posterior, model: SparseBNN) -> Sites:
        """One draw of a guide on the components, as sites of `model` with nearly its function."""
        assert model.gates is not None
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
            solve = linalg.pinv(self.sample[:, columns[is_active]], rtol=SETTINGS.least_size / 3)
            theta[places[is_active]] = solve @ values
        scale_of, is_set = network.scale_of(), theta != 0
        squares, counts = (
            np.bincount(scale_of, x, network.n_scales + 1) for x in (theta**2, is_set)
        )
        scales = np.sqrt(squares / counts.clip(1))[:-1].clip(SETTINGS.least_scale)
        gate_of = model.gates.gate_of(model.n_features)
        strengths = 1.0 * np.isin(range(gate_of.max() + 1), gate_of[columns])
        return sites | {
            "mask": mask,
            "slab": np.where(is_set, theta / np.append(scales, 1)[scale_of], 1e-9),
            "slab_scale": scales,
            "gate": draw_gate_site(strengths, sites["gate_share"], rng),
        }
