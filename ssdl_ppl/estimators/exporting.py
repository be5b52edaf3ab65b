"""A sparse estimator in other forms: plain networks, and an ArviZ tree."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from ssdl_ppl._runtime import checks, own_warnings, row_checks
from ssdl_ppl._runtime.progress import progress_bar
from ssdl_ppl._runtime.types import TableLike
from ssdl_ppl.errors import InputError, TemperingWarning
from ssdl_ppl.estimators.effects import ShowingEffects
from ssdl_ppl.explain.sparse_export import SparseExport, plain_network
from ssdl_ppl.likelihoods import Bounded
from ssdl_ppl.models.row_arguments import check_takes_exposure
from ssdl_ppl.models.sparse_model import PlainNetwork, SparseModel
from ssdl_ppl.posterior import summaries
from ssdl_ppl.posterior.arviz_export import Variable, datatree
from ssdl_ppl.posterior.posterior import bnn_of
from ssdl_ppl.posterior.predictive import Mixture
from ssdl_ppl.tables.design import Design

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from xarray import DataTree

_MOST_PRUNED = 4
"""Only the best pruned network is kept, and each of dozens of members would take seconds."""
_MOST_DRAWN_WEIGHTS = 60
"""With more lines, a figure of the network is hard to read."""


class Exporting(ShowingEffects):
    """The examples here use the `regressor`, `X` and `y` of `SparseBNNRegressor`'s example."""

    def _exposed(self, X: TableLike, exposure: ArrayLike | None) -> Design:
        design = self._design(X)
        if exposure is None:
            return design
        check_takes_exposure(self.likelihood_)
        return replace(
            design, exposure=row_checks.exposures(exposure, len(design), allow_zero=True)
        )

    def _per_draw(
        self, mixture: Mixture, X: Design, y: np.ndarray, seed: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each draw's log density of `_targets`, and its replicate of them, both (rows, draws)."""
        rows = np.column_stack([np.arange(len(y)), y])
        values = mixture.map_rows(summaries.per_draw, X, rows, seed=seed)
        return values[:, 0], values[:, 1]

    def to_sparse(
        self, members: int | Sequence[int] | None = None, *, n_weights: int | None = None
    ) -> SparseModel:
        """Small networks that are fitted to what `predict` says, and predict with NumPy alone.

        They give no intervals. Each starts from a draw of one member.

        Parameters
        ----------
        members : int or list of int, optional
            The members that get a network; by default all, or with `n_weights` the first four.
        n_weights : int, optional
            Prune to at most this many weights and biases, and keep only the best network. A
            category of over 100 levels also has a table with a number for each, which is kept.

        Returns
        -------
        SparseModel

        Examples
        --------
        >>> small = regressor.to_sparse(n_weights=3)
        >>> small.n_weights, small.predict([[1, 0, 0]]).round().tolist()
        (3, [2.0])
        """
        check_is_fitted(self)
        numbers = list(range(len(self.posteriors_)))
        usual = numbers if n_weights is None else numbers[:_MOST_PRUNED]
        chosen = usual if members is None else np.ravel(members).tolist()
        if not chosen or not set(chosen) <= set(numbers):
            raise InputError(f"members must be among 0..{numbers[-1]}, not {members!r}.")
        if n_weights is not None:
            n_outputs = len(getattr(self, "classes_", [0]))
            n_weights = checks.whole_number("n_weights", n_weights, minimum=n_outputs)
        networks = self._networks(chosen, n_weights)
        if getattr(self, "ordered_classes_", None) is not None:
            networks = [own.with_outputs(self._labels.argsort()) for own in networks]
        weights = self.weights_[chosen[: len(networks)]]
        return SparseModel(
            networks,
            weights / weights.sum(),
            self.input_names_,
            self._inputs.scaling.centre,
            self._inputs.scaling.scale,
            self._link,
            getattr(self, "classes_", None),
            None if self._inputs.encoding.is_numeric else self._inputs.encoding.to_record(),
            self._inputs.ranges,
            [law.low, law.high] if isinstance(law := self.likelihood_, Bounded) else None,
        )

    def _networks(self, chosen: list[int], n_weights: int | None) -> list[PlainNetwork]:
        posteriors = [self.posteriors_[number] for number in chosen]
        if self._anchors is None:
            if n_weights is not None:
                raise InputError("n_weights needs what files before format 3 lack. Fit it again.")
            return [plain_network(own, *self._output_units(own)) for own in posteriors]
        export = SparseExport(
            self.posteriors_,
            self.weights_,
            lambda X: self._expected(self._mixture, Design(X)),
            self._link,
            *self._output_units(),
            self._inputs.encoding.n_effects,
        )
        X = np.zeros((len(self._anchors["rows"]), len(self.encoded_names_)))
        X[:, self._anchors["inputs"]] = self._anchors["rows"]
        with progress_bar("Simplifying", len(chosen), show=self._show) as advance:
            return export.networks(
                X, self._anchors["inputs"], chosen, n_weights, self.n_jobs, advance
            )

    def plot_network(self, member: int | None = None) -> "Figure":
        """Draw the network of at most 60 weights that `to_sparse` makes from a member.

        Parameters
        ----------
        member : int, optional
            By default the first.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> regressor.plot_network().axes[0].get_title()
        'Member 0: 3 weights and biases'
        """
        from ssdl_ppl.explain.figures import plot_network

        check_is_fitted(self)
        member = int(self.weights_.argmax()) if member is None else member
        n_weights = self._anchors and _MOST_DRAWN_WEIGHTS
        (network,) = self.to_sparse(member, n_weights=n_weights or None).networks
        classes = [str(label) for label in getattr(self, "classes_", ["prediction"])]
        title = f"Member {member}: {network.n_weights} weights and biases"
        return plot_network(network, self.encoded_names_, classes, title)

    def to_arviz(
        self,
        X: TableLike,
        y: ArrayLike | None = None,
        *,
        n_draws: int = 1000,
        seed: int = 0,
        exposure: ArrayLike | None = None,
    ) -> "DataTree":
        """The chains in order, in the user's units, with classes as numbers.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)
        y : array of shape (rows,), optional
            Without it, as on a grid, there is no log-likelihood and the observed y is all NaN.
        n_draws : int
            Each chain is thinned to at most this many; a guide gives this many independent draws.
        seed : int
        exposure : float or array of shape (rows,), optional
            For a count; by default 1. With y it must be given if the fit had one.

        Returns
        -------
        xarray.DataTree
            Its `posterior` has each draw's `member`, and `f`, which is the mean, of shape (chains,
            draws, rows), or the class probabilities, with a last axis for the classes. For censored
            times `f` is the median, and `constant_data` has the events as `y`.

        Warns
        -----
        TemperingWarning
            If α is not 1 and y is given, because `arviz.loo` is then wrong.

        Examples
        --------
        >>> regressor.to_arviz(X, y, n_draws=20)["posterior"]["f"].shape
        (1, 20, 100)
        """
        check_is_fitted(self)
        raw = self._inputs.encoding.design(self._codes(X))
        X = self._exposed(X, exposure)
        if y is not None:
            self._require_exposure(exposure)
            y = self._targets(y, len(raw))
        n_draws, dims = checks.whole_number("n_draws", n_draws), ("chain", "draw", "row", "label")
        if np.ptp(self.weights_) > 0:  # Only before format 3. Such members are no chains.
            mixture, members = self._mixture.resampled(n_draws, np.random.default_rng(seed))
            order = np.random.default_rng(seed).permutation(n_draws)[None]
        else:
            mixture, members, order = Mixture.of_chains(self.posteriors_, n_draws, seed)

        def drawn(values: np.ndarray) -> Variable:
            return dims[: values.ndim + 1], np.swapaxes(values, 0, 1)[order]

        f, log_likelihood, replicates = self._expected(mixture, X), None, None
        coords: dict[str, ArrayLike] = {"feature": self._inputs.encoding.names}
        if has_labels := f.shape[2] > 1:
            coords["label"] = self._labels.astype(str)
        if mixture.members[0].likelihood.has_density:
            density, new_y = self._per_draw(mixture, X, np.ones(len(raw)) if y is None else y, seed)
            log_likelihood = None if y is None else drawn(density)
            # ArviZ tells a discrete target by its dtype.
            if self.likelihood_.target in ("label", "count"):
                new_y, y = new_y.astype(int), y if y is None or (y % 1).any() else y.astype(int)
            replicates = drawn(new_y)
        variables = {
            "f": drawn(f if has_labels else f[..., 0]),
            "member": (dims[:2], members[order]),
        }
        # Censored times come with their events.
        y, event = y.T[:2] if y is not None and y.ndim == 2 else (y, None)
        method, power = self.diagnostics_.method, bnn_of(self.posteriors_[0]).likelihood_power
        if log_likelihood is not None and power != 1:
            own_warnings.warn(
                f"The likelihood is tempered (α = {power:g}), so arviz.loo and plot_loo_pit are "
                "wrong on this tree. Score held-out rows, or fit with likelihood_power=1.",
                TemperingWarning,
            )
        return datatree(
            variables,
            coords,
            raw,
            y,
            log_likelihood,
            replicates,
            method=method,
            likelihood_power=power,
            event=event,
        )
