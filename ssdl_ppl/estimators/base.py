"""The base of the sparse estimators: their parameters, their one `fit`, and thin methods."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import jax
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from ssdl_ppl._runtime import checks, row_checks
from ssdl_ppl._runtime.types import Record, TableLike
from ssdl_ppl.errors import InputError
from ssdl_ppl.estimators import tabular
from ssdl_ppl.estimators.defaults import Auto, Params, RandomStateLike, model_for
from ssdl_ppl.estimators.members import fitted_record, members_of, warn_unless_converged
from ssdl_ppl.estimators.rows import Rows, prepared_rows
from ssdl_ppl.estimators.tabular import codes_of, table_record
from ssdl_ppl.estimators.tasks import Task
from ssdl_ppl.explain import contrasts, group_tables, inclusion
from ssdl_ppl.explain.arviz_tree import tree_of
from ssdl_ppl.explain.explanation import Explanation
from ssdl_ppl.explain.fitted import Fitted
from ssdl_ppl.explain.importance import Observed, importance_table
from ssdl_ppl.explain.interactions import interaction_table
from ssdl_ppl.explain.partial_dependence import effect_of, joint_effect_of
from ssdl_ppl.explain.shapley import explanation_of
from ssdl_ppl.explain.sparse_export import sparse_model
from ssdl_ppl.io import storage
from ssdl_ppl.likelihoods import Likelihood
from ssdl_ppl.models.activations import Activation
from ssdl_ppl.models.row_arguments import RowArguments, check_takes_exposure
from ssdl_ppl.models.slabs.base import Slab
from ssdl_ppl.models.sparse_model import SparseModel
from ssdl_ppl.posterior.diagnostics import Diagnostics
from ssdl_ppl.posterior.predictive import Mixture
from ssdl_ppl.tables.design import Design
from ssdl_ppl.tables.groups import group_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from xarray import DataTree

type Column = str | int

_MOST_DRAWN_WEIGHTS = 60
"""With more lines, a figure of the network is hard to read."""


@dataclass(eq=False, repr=False)
class SparseEstimator(BaseEstimator):
    """The examples here use the `regressor`, `X` and `y` of `SparseBNNRegressor`'s example."""

    kind: ClassVar[str]
    hidden: Sequence[int] | Auto = "auto"
    n_active: int | Auto = "auto"
    _: KW_ONLY
    likelihood_power: float = 0.99
    slab: Slab | None = None
    activation: Activation = "auto"
    likelihood: Likelihood | None = None
    method: str = "auto"
    n_members: int | Auto = "auto"
    n_steps: int = 6000
    mcmc_options: dict[str, object] | None = None
    random_state: RandomStateLike = None
    n_jobs: int | None = None
    verbose: bool | None = None
    repeats: str = "keep"
    weighting: str = "auto"
    precision: float = 0.25
    always_include: Sequence[str | int] = ()
    monotonic_cst: Mapping[str, int] | ArrayLike | None = None

    def _fit(
        self,
        X: TableLike,
        y: ArrayLike,
        groups: TableLike | None,
        given: RowArguments,
        task_of: Callable[[Rows, Params], Task],
    ) -> Self:
        params, seed = self.get_params(deep=False), tabular.seed_of(self.random_state)
        rows = prepared_rows(X, y, groups, given, params)
        task = task_of(rows, params)
        about = task.rows.inputs, task.rows.codes, rows.given, task.likelihood
        model = model_for(*about, params, is_mirrored=task.target.scaling.scale < 0)
        posteriors = members_of(model, task, params, seed)
        fitted = fitted_record(task, posteriors, Mixture.of(posteriors, seed))
        tabular.keep_rows(self, task.rows)
        self._keep(fitted)
        warn_unless_converged(fitted, self.precision)
        return self

    def _keep(self, fitted: Fitted) -> None:
        self.fitted_, self.posteriors_ = fitted, fitted.posteriors
        self.feature_inclusion_, self.feature_importances_ = fitted.inclusion, fitted.importances
        self.certified_loss_ = fitted.target.certified_loss
        self.likelihood_ = fitted.law.rescaled(1 / abs(fitted.target.output_units(fitted.law)[1]))

    @property
    def _fitted(self) -> Fitted:
        check_is_fitted(self)
        return self.fitted_

    @property
    def feature_inclusion_se_(self) -> np.ndarray:
        """The Monte Carlo error of `feature_inclusion_`, of shape (features,)."""
        return self._fitted.inclusion_se

    @property
    def diagnostics_(self) -> Diagnostics:
        """Whether the members agree, and which method ran."""
        return self._fitted.diagnostics

    @property
    def group_sd_(self) -> pd.DataFrame:
        """Each grouping's sd: its `estimate`, and a 90% interval from `lower` to `upper`."""
        if self._fitted.groupings is None:
            raise AttributeError("group_sd_ needs a fit with groups.")
        return group_tables.sd_table(self.fitted_, 0.9)

    @property
    def input_names_(self) -> list[str]:
        """The columns' names, or x0, x1, ... if they had none."""
        return self.inputs_.names

    @property
    def encoded_names_(self) -> list[str]:
        """Those of the columns that the model sees, where a category has one for each level."""
        return self.inputs_.design_names

    def _targets(self, y: ArrayLike, n_rows: int) -> np.ndarray:
        """A user's y, checked, as the fit's `Target` takes it."""
        raise NotImplementedError

    def _exposure(self, exposure: ArrayLike | None, n_rows: int) -> np.ndarray | None:
        if exposure is None:
            return None
        check_takes_exposure(self.likelihood_)
        return row_checks.exposures(exposure, n_rows, allow_zero=True)

    def _design(
        self, X: TableLike, groups: TableLike | None = None, exposure: ArrayLike | None = None
    ) -> Design:
        codes = codes_of(self, X)
        return self.fitted_.design(codes, self._exposure(exposure, len(codes)), groups)

    def _summarised(
        self, summary: Callable[..., jax.Array], *rows: Any, **options: Any
    ) -> np.ndarray:
        mixture = self.fitted_.mixture
        return mixture.map_rows(summary, *rows, show=self.verbose, n_jobs=self.n_jobs, **options)

    def summary(self) -> pd.DataFrame:
        """Which inputs act, and how much they matter.

        Returns
        -------
        DataFrame
            A row for each input, the most important first. `inclusion` is the probability that the
            input acts, and `inclusion_se` its Monte Carlo error. `importance` is what the model
            expects of `importance()`, on up to 512 training rows. `credible_set` is its row in
            `credible_sets()`, or -1, and `selected` says whether `select_features()` has it. The
            heading names the target's law, and says if no chains ran.

        Examples
        --------
        >>> regressor.summary()["inclusion"].round(1).to_dict()
        {'x0': 1.0, 'x1': 1.0, 'x2': 0.0}
        """
        return inclusion.summary_table(self._fitted)

    def credible_sets(self, level: float = 0.95) -> pd.DataFrame:
        """Groups of correlated columns, of which at least one acts with probability `level`.

        Columns that stand in for each other share their inclusion, so that none may look needed
        though one of them surely is. A column that is sure enough alone is a set of its own.

        Parameters
        ----------
        level : float
            In (0, 1).

        Returns
        -------
        DataFrame
            A row for each set, the smallest first: `columns`, a tuple of names, and `probability`.
            No column is in two sets, and any two in a set correlate at 0.5 or more.

        Examples
        --------
        >>> sorted(regressor.credible_sets()["columns"])
        [('x0',), ('x1',)]
        """
        return inclusion.credible_set_table(self._fitted, checks.fraction("level", level))

    def select_features(self, fdr: float = 0.1) -> list[str]:
        """The longest list of columns whose expected share of false discoveries is at most `fdr`.

        Parameters
        ----------
        fdr : float
            In (0, 1).

        Returns
        -------
        list of str
            The likeliest first.

        Examples
        --------
        >>> sorted(regressor.select_features(fdr=0.05))
        ['x0', 'x1']
        """
        chosen = inclusion.selected(self._fitted.inclusion, checks.fraction("fdr", fdr))
        return [self.input_names_[j] for j in chosen]

    def importance(
        self,
        X: TableLike,
        y: ArrayLike,
        *,
        n_repeats: int = 5,
        level: float = 0.95,
        seed: int = 0,
        exposure: ArrayLike | None = None,
    ) -> pd.DataFrame:
        """How much the loss rises when each input is shuffled, best on rows that were not fitted.

        The loss is the mean squared error, or for classes and censored times the log loss, on up
        to 4,000 of the rows. Correlated inputs share their importance.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)
        y : array of shape (rows,)
        n_repeats : int
            The shuffles of each input.
        level : float
            Of the confidence interval, in (0, 1).
        seed : int
        exposure : float or array of shape (rows,), optional
            For a count. It must be given if the fit had one.

        Returns
        -------
        DataFrame
            A row for each input, the most important first: `importance`, and `lower` and `upper`
            for its sampling error over the rows.

        Examples
        --------
        >>> table = regressor.importance(X, y)
        >>> table.index.tolist(), table.columns.tolist()
        (['x0', 'x1', 'x2'], ['importance', 'lower', 'upper'])
        """
        self._fitted.require_exposure(exposure)
        n_rows = len(codes := codes_of(self, X))
        data = Observed(codes, self._targets(y, n_rows), self._exposure(exposure, n_rows))
        effort = checks.whole_number("n_repeats", n_repeats), checks.fraction("level", level)
        return importance_table(self.fitted_, data, *effort, seed, self.verbose)

    def plot_importance(self, X: TableLike, y: ArrayLike, **options: Any) -> "Figure":
        """Draw `importance`.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)
        y : array of shape (rows,)
        **options
            As in `importance`.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> regressor.plot_importance(X, y).axes[0].get_xlabel()
        'rise in mean squared error when shuffled'
        """
        from ssdl_ppl.explain.figures import plot_importance

        return plot_importance(self.importance(X, y, **options), self.fitted_.target.loss_name)

    def explain(
        self, X: TableLike, background: TableLike | None = None, *, level: float = 0.95
    ) -> Explanation:
        """Why each row gets its prediction: every column's Shapley contribution, with an interval.

        Contributions are in the target's units, or for a classifier in log odds. They add up to
        the prediction less the mean prediction over the background.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)
        background : array or DataFrame of shape (other rows, features), optional
            The rows to compare with; by default 100 drawn ones that stand for the training rows.
            Above 100 the time grows with their number.
        level : float
            Of the credible intervals, in (0, 1).

        Returns
        -------
        Explanation

        Examples
        --------
        >>> explanation = regressor.explain([[1, 1, 1]], background=[[0, 0, 0]])
        >>> explanation.values.round().tolist()
        [[2.0, -1.0, 0.0]]
        """
        design, level = self._design(X), checks.fraction("level", level)
        try:
            others = None if background is None else self._design(background)
        except ValueError as error:
            raise InputError(f"background must be a table like X. {error}") from None
        cells, name = tabular.cells_of(self.inputs_, X), self.provenance_.get("target")
        work = self.n_jobs, self.verbose
        return explanation_of(self.fitted_, design, cells, others, level, name, *work)

    def partial_dependence(
        self,
        X: TableLike,
        column: Column | tuple[Column, Column],
        *,
        n_points: int = 25,
        level: float = 0.95,
        move_twins: bool = True,
    ) -> pd.DataFrame:
        """The prediction as one input varies, averaged over all the rows of X.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)
        column : str or int, or a pair of them
            A name, or a position from 0. A pair gives the first one's curve at up to five values of
            the second, which the result has as `second_value`.
        n_points : int
            The most values of the input. Of a category, the commonest levels are shown.
        level : float
            Of the credible band, in (0, 1).
        move_twins : bool
            Whether the column's near twins move with it, as they do in the training rows.

        Returns
        -------
        DataFrame
            A row for each point: the input's `value`, the `mean`, and the band's `lower` and
            `upper`. A classifier's has these for each `label`. A category's levels come with the
            largest mean first, and with their `count` of training rows. A twin that moved has its
            values in `with NAME`. In `attrs`, `twins` and `omitted` list the twins and the levels
            that are left out, and `notes` says the same in sentences.

        Examples
        --------
        >>> curve = regressor.partial_dependence(X, "x0", n_points=3)
        >>> (np.diff(curve["mean"]) / np.diff(curve["value"])).round().tolist()
        [2.0, 2.0]
        """
        codes, places = codes_of(self, X), self._positions(column)
        band = checks.whole_number("n_points", n_points, minimum=2), checks.fraction("level", level)
        rest = *band, move_twins, self.n_jobs, self.verbose
        if len(places) == 1:
            return effect_of(self.fitted_, codes, places[0], *rest)
        return joint_effect_of(self.fitted_, codes, places, *rest)

    def _positions(self, column: Column | Sequence[Column]) -> list[int]:
        return list(
            map(self.inputs_.position, column if isinstance(column, tuple | list) else [column])
        )

    def plot_partial_dependence(
        self, X: TableLike, column: Column | tuple[Column, Column], **options: Any
    ) -> "Figure":
        """Draw `partial_dependence` and its notes, with the input's deciles or its levels' counts.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)
        column : str or int, or a pair of them
            A name, or a position from 0. A pair gives the first one's curve at up to five values of
            the second, which the result has as `second_value`.
        **options
            As in `partial_dependence`.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> regressor.plot_partial_dependence(X, 0, n_points=3).axes[0].get_xlabel()
        'x0'
        """
        from ssdl_ppl.explain.figures import effect_figure

        table = self.partial_dependence(X, column, **options)
        about = codes_of(self, X), self._positions(column), self.provenance_.get("target")
        return effect_figure(self.fitted_, table, *about)

    def contrast(
        self,
        X: TableLike,
        column: Column,
        a: object,
        b: object,
        *,
        by: Column | None = None,
        scale: str = "difference",
        level: float = 0.95,
        groups: TableLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> pd.DataFrame:
        """How the mean prediction over X's rows changes when a column goes from `a` to `b` in all.

        That is of the target's mean, a count's rate, a class's probability or the median time. It
        is the effect of making the change only if X holds every common cause of the column and the
        target, and none of the column's effects. Give such a column to `always_include`.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features)
        column : str or int
            A name, or a position from 0.
        a, b
            Two of its values.
        by : str or int, optional
            A column of X with up to 20 values, which need not be an input. Each is a subgroup.
        scale : {"difference", "ratio"}
        level : float
            Of the credible intervals, in (0, 1).
        groups : labels of shape (rows,) or (rows, groupings), optional
            As in `fit`. A group that is unknown or not given is drawn afresh.
        sample_weight : array of shape (rows,), optional
            How much each row counts in the means.

        Returns
        -------
        DataFrame
            The `estimate`, its `lower` and `upper` ends, and the `probability_positive`, which for
            a ratio is that it exceeds 1. The first row is for all of X. A row follows for each
            subgroup, and for each pair's difference or ratio. Of two classes it is for the second,
            and of more there are such rows for each `label`.

        Examples
        --------
        >>> regressor.contrast(X, "x0", 0, 1)[["estimate", "probability_positive"]].round().values
        array([[2., 1.]])
        """
        codes, position = codes_of(self, X), self.inputs_.position(column)
        is_ratio = checks.one_of("scale", scale, ("difference", "ratio")) == "ratio"
        first, second = (contrasts.code_of(self.fitted_, position, value) for value in (a, b))
        weights = np.ones(len(codes))
        if sample_weight is not None:
            weights = row_checks.weights(sample_weight, len(codes))
        values = None if by is None else tabular.column_of(self.inputs_, X, by)
        parts = contrasts.parts_of(weights, values)
        labels = None if groups is None else group_table(groups, len(codes))
        asked = position, (first, second), parts, is_ratio, checks.fraction("level", level)
        return contrasts.contrast_table(self.fitted_, codes, labels, *asked, self.verbose)

    def interactions(self, X: TableLike | None = None, *, level: float = 0.95) -> pd.DataFrame:
        """For each pair of included columns, the share of the predicted variance that needs both.

        It is on the scale of `explain`, but for counts and times on that of their logarithm. The
        columns are varied independently. A column is included if its inclusion is above one half.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, features), optional
            The rows whose values are combined; by default those that stand for the training rows.
        level : float
            Of the credible intervals, in (0, 1).

        Returns
        -------
        DataFrame
            The strongest pair first: `first`, `second`, `share`, `lower` and `upper`.

        Examples
        --------
        >>> regressor.interactions()[["first", "second", "share"]].round(6).values.tolist()
        [['x0', 'x1', 0.0]]
        """
        codes, level = None if X is None else codes_of(self, X), checks.fraction("level", level)
        return interaction_table(self._fitted, codes, level, self.n_jobs, self.verbose)

    def group_effects(self, level: float = 0.95) -> pd.DataFrame:
        """What each group adds to a prediction, in the units of `group_sd_`.

        Parameters
        ----------
        level : float
            Of the credible intervals, in (0, 1).

        Returns
        -------
        DataFrame
            A row for each group: `grouping`, `group`, `rows`, `estimate`, `lower` and `upper`.

        Examples
        --------
        >>> from sklearn.base import clone
        >>> is_north = np.arange(100) % 2 == 0
        >>> fit = clone(regressor).fit(X, y + 4 * is_north, np.where(is_north, "north", "south"))
        >>> effects = fit.group_effects().set_index("group")["estimate"]
        >>> round(effects["north"] - effects["south"])
        4
        """
        return group_tables.effect_table(self._fitted, checks.fraction("level", level))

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
        return sparse_model(self._fitted, members, n_weights, self.n_jobs, self.verbose)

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

        member = int(self._fitted.mixture.weights.argmax()) if member is None else member
        (network,) = self.to_sparse(member, n_weights=_MOST_DRAWN_WEIGHTS).networks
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
        groups: TableLike | None = None,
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
        groups : labels of shape (rows,) or (rows, groupings), optional
            As in `fit`. A group that is unknown or not given is drawn afresh.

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
        n_rows = len(codes := codes_of(self, X))
        exposure = self._exposure(exposure, n_rows)
        if y is not None:
            self.fitted_.require_exposure(exposure)
            y = self._targets(y, n_rows)
        design = self.fitted_.design(codes, exposure, groups)
        n_draws = checks.whole_number("n_draws", n_draws)
        return tree_of(self.fitted_, codes, design, y, n_draws, seed)

    def save(self, path: storage.PathLike) -> None:
        """Write one file, which `ssdl_ppl.load` opens without the training data.

        Parameters
        ----------
        path : str or path

        Examples
        --------
        >>> import tempfile
        >>> from ssdl_ppl import load
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     regressor.save(f"{folder}/fit.ssdl")
        ...     loaded = load(f"{folder}/fit.ssdl")
        >>> np.allclose(loaded.predict(X), regressor.predict(X))
        True
        """
        storage.write(path, self.kind, table_record(self) | self.fitted_.to_record())

    @classmethod
    def from_record(cls, record: Record) -> Self:
        self = tabular.restored(cls, record)
        self._keep(Fitted.from_record(record, self.inputs_))
        return self
