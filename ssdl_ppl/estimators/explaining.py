"""What a sparse estimator can show of itself."""

import math
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from ssdl_ppl import checks
from ssdl_ppl.errors import InputError
from ssdl_ppl.estimators import effects, summaries
from ssdl_ppl.estimators.mixture import Mixture
from ssdl_ppl.estimators.table import TableEstimator
from ssdl_ppl.inference.posterior import Posterior
from ssdl_ppl.models.portable import PlainNetwork, SparseModel
from ssdl_ppl.progress import progress_bar

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from xarray import DataTree

_DRAWS_FOR_A_MEAN = 48
_ROWS_AT_FIT, _MOST_ROWS = 512, 4000


class Explaining(TableEstimator):
    """Subclasses say what their targets are, through the methods that raise here."""

    posteriors_: list[Posterior]
    weights_: np.ndarray
    feature_inclusion_: np.ndarray
    feature_importances_: np.ndarray
    n_jobs: int | None
    _mixture: Mixture

    def _targets(self, y: Any, n_rows: int) -> np.ndarray:
        """A user's y, checked, as numbers in its own units or as class numbers."""
        raise NotImplementedError

    def _expected(self, mixture: Mixture, X: np.ndarray) -> np.ndarray:
        """For standardised X: (rows, draws, 1) means in y's units, or class probabilities."""
        raise NotImplementedError

    def _per_draw(self, mixture: Mixture, X: np.ndarray, y: np.ndarray, seed: int) -> Any:
        """Each draw's log density of `_targets`, and its replicate of them, both (rows, draws)."""
        rows = np.column_stack([np.arange(len(y)), y])
        return np.moveaxis(mixture.map_rows(summaries.per_draw, X, rows, seed=seed), 1, 0)

    def _plain(self, posterior: Posterior) -> PlainNetwork:
        raise NotImplementedError

    @property
    def _link(self) -> str:
        raise NotImplementedError

    def _summarised(self, *arguments: Any, **options: Any) -> np.ndarray:
        return self._mixture.map_rows(*arguments, show=self._show, n_jobs=self.n_jobs, **options)

    def _expectations(self, n_draws: int | None = None) -> effects.Expectations:
        mixture = self._mixture if n_draws is None else self._mixture.thinned(n_draws)
        return effects.Expectations(
            lambda X: self._expected(mixture, self._inputs.standardised(X)), mixture.draw_weights
        )

    def _importance(
        self, X: np.ndarray, y: np.ndarray, most_rows: int, seed: int, **options: Any
    ) -> pd.DataFrame:
        rng = np.random.default_rng(seed)
        rows, columns = rng.permutation(len(y))[:most_rows], np.flatnonzero(self.feature_inclusion_)
        expectations = self._expectations(_DRAWS_FOR_A_MEAN)
        return effects.permutation_importance(
            expectations, X[rows], y[rows], columns, rng, **options
        )

    def _learn_importances(self, X: np.ndarray, y: np.ndarray) -> None:
        table = self._importance(X, y, _ROWS_AT_FIT, 0, n_repeats=1, level=0.95)
        self.feature_importances_ = table["importance"].to_numpy().clip(0)

    def summary(self) -> pd.DataFrame:
        """Each input's `inclusion` probability and `importance`, the most important first.

        The importance is a quick one, from up to 512 training rows. See `importance`.
        """
        check_is_fitted(self)
        columns = {"inclusion": self.feature_inclusion_, "importance": self.feature_importances_}
        table = pd.DataFrame(columns, pd.Index(self.input_names_, name="input"))
        return table.sort_values(["importance", "inclusion"], ascending=False, kind="stable")

    def importance(
        self, X: Any, y: Any, *, n_repeats: int = 5, level: float = 0.95, seed: int = 0
    ) -> pd.DataFrame:
        """How much the loss rises when each input is shuffled, best on rows that were not fitted.

        The loss is the mean squared error, or a classifier's log loss, on up to 4,000 of the rows.
        The columns are `importance`, and `lower` and `upper` for its sampling error over the rows.
        Correlated inputs share their importance.
        """
        X = self._codes(X)
        if len(X) < 2:
            raise InputError("importance needs at least 2 rows to shuffle.")
        y, level = self._targets(y, len(X)), checks.fraction("level", level)
        n_repeats = checks.whole_number("n_repeats", n_repeats)
        total = max(int(np.count_nonzero(self.feature_inclusion_)), 1)
        with progress_bar("Shuffling", total, show=self._show) as advance:
            table = self._importance(
                X, y, _MOST_ROWS, seed, n_repeats=n_repeats, level=level, advance=advance
            )
        table.index = pd.Index(self.input_names_, name="input")
        return table.sort_values("importance", ascending=False, kind="stable")

    def partial_dependence(
        self, X: Any, column: str | int, *, n_points: int = 25, level: float = 0.95
    ) -> pd.DataFrame:
        """The prediction as one input varies, averaged over up to 200 rows of X.

        `column` is a name, or a position from 0. The result has the input's `value`, the `mean`,
        and the credible band `lower` and `upper`. A classifier's has these for each `label`. Of
        a category, the `n_points` commonest levels are shown.
        """
        X, n_points = self._codes(X), checks.whole_number("n_points", n_points, minimum=2)
        position, level = self._position(column), checks.fraction("level", level)
        own = self._inputs.encoding.columns[position]
        grid = effects.grid_for(own, X[:, position], n_points)
        tables = effects.partial_dependence(self._expectations(), X, position, grid, level)
        tables = [table.assign(value=own.values(grid)) for table in tables]
        if len(tables) == 1:
            return tables[0]
        pairs = zip(tables, self.classes_, strict=True)
        return pd.concat([table.assign(label=label) for table, label in pairs], ignore_index=True)

    def _position(self, column: Any) -> int:
        if column in self.input_names_:
            return self.input_names_.index(column)
        if isinstance(column, Integral) and 0 <= int(column) < self.n_features_in_:
            return int(column)
        raise InputError(
            f"column must be a name or lie in 0..{self.n_features_in_ - 1}, not {column!r}."
        )

    def plot_importance(self, X: Any, y: Any, **options: Any) -> "Figure":
        """Draw `importance`."""
        from ssdl_ppl.analysis.effect_figures import plot_importance

        loss = "log loss" if hasattr(self, "classes_") else "mean squared error"
        return plot_importance(self.importance(X, y, **options), loss)

    def plot_partial_dependence(self, X: Any, column: str | int, **options: Any) -> "Figure":
        """Draw `partial_dependence`, above marks where the input's deciles lie."""
        from ssdl_ppl.analysis.effect_figures import plot_effect

        table, position = self.partial_dependence(X, column, **options), self._position(column)
        own, codes = self._inputs.encoding.columns[position], self._codes(X)[:, position]
        deciles = None
        if own.kind != "category":
            deciles = own.values(np.nanquantile(codes, np.arange(1, 10) / 10))
        return plot_effect(table, own.name, deciles)

    def to_sparse(self, members: Any = None) -> SparseModel:
        """The members' mean-weight networks without dead units, which predict with NumPy alone.

        They approximate `predict`, and give no intervals. `members` lists the numbers of those to
        keep; `path_` shows how well each did.
        """
        check_is_fitted(self)
        numbers = list(range(len(self.posteriors_)))
        chosen = numbers if members is None else np.ravel(members).tolist()
        if not chosen or not set(chosen) <= set(numbers):
            raise InputError(f"members must be among 0..{numbers[-1]}, not {members!r}.")
        return SparseModel(
            [self._plain(self.posteriors_[number]) for number in chosen],
            self.weights_[chosen] / self.weights_[chosen].sum(),
            self.input_names_,
            self._inputs.scaling.centre,
            self._inputs.scaling.scale,
            self._link,
            getattr(self, "classes_", None),
            None if self._inputs.encoding.is_numeric else self._inputs.encoding.to_record(),
        )

    def plot_network(self, member: int | None = None) -> "Figure":
        """One member's mean-weight network: by default the smallest that has some weight."""
        from ssdl_ppl.analysis.effect_figures import plot_network

        networks = self.to_sparse(member).networks
        if member is None:
            counts = self.weights_ >= self.weights_.max() / 10
            sizes = np.where(counts, [network.n_weights for network in networks], math.inf)
            member, networks = int(sizes.argmin()), [networks[sizes.argmin()]]
        classes = [str(label) for label in getattr(self, "classes_", ["prediction"])]
        title = f"Member {member}: {networks[0].n_weights} weights and biases"
        return plot_network(networks[0], self.encoded_names_, classes, title)

    def to_arviz(self, X: Any, y: Any, *, n_draws: int = 1000, seed: int = 0) -> "DataTree":
        """Draws from the mixture as one chain, in the user's units, with classes as numbers.

        `posterior` has `f`, the mean or the class probabilities, and each draw's `member`. The
        mixture is no single posterior, so score it on new rows and not by `arviz.loo`.
        """
        import xarray as xr

        check_is_fitted(self)
        raw = self._inputs.encoding.design(self._codes(X))
        X, y = self._inputs.scaling.apply(raw), self._targets(y, len(raw))
        rng = np.random.default_rng(seed)
        mixture, members = self._mixture.resampled(checks.whole_number("n_draws", n_draws), rng)
        order, dims = rng.permutation(n_draws), ("chain", "draw", "row", "label")

        def drawn(values: np.ndarray) -> tuple[tuple[str, ...], np.ndarray]:
            return dims[: values.ndim + 1], np.swapaxes(values, 0, 1)[None, order]

        f = self._expected(mixture, X)
        coords: dict[str, Any] = {"chain": [0], "draw": range(n_draws), "row": range(len(y))}
        labels = {"label": self.classes_.astype(str)} if f.shape[2] > 1 else {}
        posterior = {
            "f": drawn(f if labels else f[..., 0]),
            "member": (dims[:2], members[None, order]),
        }
        rows = {"row": coords["row"]}
        groups = {
            "posterior": xr.Dataset(posterior, coords | labels),
            "observed_data": xr.Dataset({"y": ("row", y)}, rows),
            "constant_data": xr.Dataset(
                {"X": (("row", "feature"), raw)}, rows | {"feature": self.encoded_names_}
            ),
        }
        if mixture.members[0].likelihood.has_density:
            density, replicates = self._per_draw(mixture, X, y, seed)
            replicates = replicates.astype(int) if labels else replicates
            groups["log_likelihood"] = xr.Dataset({"y": drawn(density)}, coords)
            groups["posterior_predictive"] = xr.Dataset({"y": drawn(replicates)}, coords)
        return xr.DataTree.from_dict(groups)
