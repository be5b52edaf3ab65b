"""Rare groups whose targets lie far from all others, such as a flagship among shops.

Heavy-tailed or varying noise would take their rows for accidents, and a chain that began so would
stay so. The guide therefore leaves them out, and their effects are then put in by their medians.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import optimize, stats

from ssdl_ppl._runtime.types import Sites
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.models.levels import SITE

_FEWEST_ROWS, _MOST_SHARE = 3, 0.1
_FAR = 4
"""In robust sds of the other targets. A guide learns a smaller effect by itself."""
_LARGEST_SLAB_VALUE = 2.0
"""A gate grows until the effect needs no more than this of its coefficient."""


@dataclass(frozen=True)
class RareGroups:
    model: SparseBNN
    X: np.ndarray
    y: np.ndarray
    rows: dict[int, np.ndarray]
    """For each input that marks such a group with one of its two values."""

    @classmethod
    def of(cls, model: SparseBNN, X: np.ndarray, y: np.ndarray) -> Self:
        groups, has_size = {}, (y != 0) | (model.likelihood.target == "real")
        if model.n_terms and model.likelihood.target in ("real", "amount") and has_size.any():
            is_high, is_low = X.max(0) == X, X.min(0) == X
            is_flag = (is_high ^ is_low).all(0)
            is_flag[list(model.levels.inputs if model.levels else ())] = False
            is_flag[model.special_inputs] = False
            centre, spread = np.median(y[has_size]), stats.iqr(y[has_size], scale="normal")
            for j in np.flatnonzero(is_flag).tolist():
                is_rare = min(is_high[:, j], is_low[:, j], key=np.sum)
                rows = np.flatnonzero(is_rare & has_size)
                is_group = len(rows) >= _FEWEST_ROWS and is_rare.mean() <= _MOST_SHARE
                if is_group and abs(np.median(y[rows]) - centre) > _FAR * spread:
                    groups[j] = rows
        found = cls(model, X, y, groups)
        leaves_enough = len(groups) < X.shape[1] and found.is_ordinary.mean() > 0.5
        return found if leaves_enough else cls(model, X, y, {})

    @property
    def is_ordinary(self) -> np.ndarray:
        return ~np.isin(range(len(self.y)), np.concatenate([[], *self.rows.values()]))

    def put_in(self, values: Sites) -> Sites:
        """`values` with a line on each group's input, which leaves the other rows as they were."""
        model, shape = self.model, self.model.architecture
        assert model.gates is not None
        slab, gates = values["unthresholded"].copy(), np.abs(values["gate"])
        scales = np.exp(values["slab_scale"]) if model.slab.is_learned else None
        gate_of, width = model.gates.gate_of(model.n_features), model.slab.width
        for j, rows in self.rows.items():
            theta = model.network.signed(slab) * model.network.spread_gates(scales, gates, np)
            X = self.X[rows]
            X = X if model.levels is None else model.levels.substituted(X, values[SITE], np)
            usual = np.median(self.X[:, j])
            slope = self._shift(shape.forward(theta, X, np), self.y[rows]) / (X[0, j] - usual)
            line = shape.readers()[shape.widths[1], j]
            bias = shape.layers(np.arange(len(slab)))[-1][1][0]
            ungated = model.network.spread(scales, np.ones(model.n_features), np)
            old = gates[gate_of[j]]
            new = max(old, abs(slope) / ungated[line] / width / _LARGEST_SLAB_VALUE, 1e-3)
            slab[np.append(gate_of, -1)[shape.input_of()] == gate_of[j]] *= old / new
            slab[line] = slope / ungated[line] / new
            slab[bias] -= slope * usual / ungated[bias]
            gates[gate_of[j]] = new
        return values | {"unthresholded": slab, "gate": gates}

    def _shift(self, f: np.ndarray, y: np.ndarray) -> float:
        """Of the first output, so that half of these targets lie above their predictions."""
        law = getattr(self.model.likelihood, "nonzero", self.model.likelihood)
        f = f.reshape(len(y), -1)[:, : law.n_outputs]

        def excess(shift: float) -> float:
            shifted = f + shift * (np.arange(law.n_outputs) == 0)
            return np.median(
                law.point_prediction(shifted[:, 0] if law.n_outputs == 1 else shifted, np) - y
            )

        reach = 100 + 2 * (np.abs(y).max() + np.abs(f).max())
        return optimize.brentq(excess, -reach, reach) if excess(-reach) < 0 < excess(reach) else 0.0
