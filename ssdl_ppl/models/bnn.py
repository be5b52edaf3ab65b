"""The tempered spike-and-slab network."""

from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpy.typing import ArrayLike

from ssdl_ppl._runtime import checks
from ssdl_ppl._runtime.own_warnings import held_back, warn
from ssdl_ppl._runtime.pytrees import traced
from ssdl_ppl._runtime.types import Array, TableLike
from ssdl_ppl.errors import InputError, TheoryWarning
from ssdl_ppl.likelihoods import Likelihood, Normal
from ssdl_ppl.likelihoods.base import check_likelihood
from ssdl_ppl.models.activations import Activation
from ssdl_ppl.models.architecture import Architecture
from ssdl_ppl.models.gates import InputGates, check_gates
from ssdl_ppl.models.groups import GroupEffects
from ssdl_ppl.models.levels import SITE, LevelEffects, check_level_effects
from ssdl_ppl.models.monotonic import Monotonic, check_monotonic
from ssdl_ppl.models.network import Network, checked_sparsity, sparse_network
from ssdl_ppl.models.row_arguments import RowArguments
from ssdl_ppl.models.slabs.base import Slab, check_slab
from ssdl_ppl.models.slabs.gaussian import STANDARD_SLAB

_LEARNED_NOISE = Normal()


@traced("n_active", "likelihood_power", "slab", "likelihood")
@dataclass(frozen=True)
class SparseBNN:
    """A network with a spike-and-slab prior and a tempered likelihood.

    An instance is a NumPyro model, `model(X, y=None, *, batch_size=None)`, with the sites `mask`
    (T,), `slab` (T,), the likelihood's own, the deterministic `f` and the observed `y`. It does
    not rescale the data.

    It takes four more keywords, each with an entry for every row, which a fitter passes on from
    its `model_kwargs`. A `sample_weight` of 2 is the row twice. An `exposure` multiplies the mean
    of a count, and is no part of `f`. Where `event` is false, y is known only to exceed its value.
    A row with an `entry` was seen only because its y exceeds that.

    Parameters
    ----------
    n_features : int
        The columns of X.
    hidden : sequence of int
        The hidden widths; `()` gives a linear model.
    n_active : int, optional
        The paper's prior: exactly S coefficients are active, in 1..T. It counts weights and biases
        alike.
    active_share : float, optional
        In place of `n_active`: each coefficient is active by itself, with this probability. The
        latent site is then the continuous `unthresholded` (T,), and `slab` and `mask` are its soft
        threshold and where that is nonzero. `SparseLangevin` and NumPyro's `NUTS` sample it.
    likelihood_power : float
        α > 0. The theory needs α < 1, and α = 1 is ordinary Bayes. Above 1 the posterior is cold,
        which comes with a `TheoryWarning`.
    slab : GaussianSlab, LaplaceSlab, StudentTSlab or UniformSlab
        The prior of an active coefficient.
    likelihood : Likelihood
        It sets the number of outputs. With several, `f` has a last axis for them.
    activation : str or callable
        The theory covers "relu", "leaky_relu", "tanh" and "identity". Outside it are "sigmoid",
        "softplus", "silu", "gelu" and, unless you have checked it, your own JAX function.
    gates : InputGates, optional
        A spike-and-slab prior on each input, with the sites `gate` and `gate_share`. Without it
        the prior is the paper's, under which a generous S uses nearly every input.
    n_terms : int
        The terms of an additive path from each input straight to the outputs: a line, then waves
        of rising frequency, made for standardised inputs. Its coefficients count in T and S.
    levels : LevelEffects, optional
        The inputs that hold a category's level numbers. It adds the site `level_effect`.
    groups : GroupEffects, optional
        An intercept for each group of rows. The model then needs the keyword `groups` with y.
    monotonic : Monotonic, optional
        The inputs in which the first output rises or falls.

    Examples
    --------
    >>> model = SparseBNN(2, (), 2, likelihood_power=0.5)
    >>> model.n_coefficients
    3
    >>> model.forward([2.0, 0.0, 1.0], [[1.0, 5.0], [3.0, 5.0]])
    array([3., 7.])
    """

    n_features: int
    hidden: tuple[int, ...]
    n_active: int | None = None
    _: KW_ONLY
    active_share: float | None = None
    likelihood_power: float
    slab: Slab = STANDARD_SLAB
    likelihood: Likelihood = _LEARNED_NOISE
    activation: Activation = "relu"
    gates: InputGates | None = None
    n_terms: int = 0
    levels: LevelEffects | None = None
    groups: GroupEffects | None = None
    monotonic: Monotonic | None = None

    def __call__(
        self,
        X: TableLike,
        y: ArrayLike | None = None,
        *,
        batch_size: int | None = None,
        sample_weight: Array | None = None,
        exposure: Array | None = None,
        event: Array | None = None,
        entry: Array | None = None,
        groups: Array | None = None,
    ) -> None:
        X, y = self.checked(X, y)
        given = self.checked_rows(
            RowArguments(sample_weight, exposure, event, entry, groups), len(X)
        )
        X, y = jnp.asarray(X), None if y is None else jnp.ravel(y)
        if batch_size is not None:
            checks.whole_number("batch_size", batch_size)
        n_rows = len(X)
        rows = numpyro.plate("rows", n_rows, subsample_size=min(batch_size or n_rows, n_rows))
        with rows:
            X = numpyro.subsample(X, event_dim=1)
            y = None if y is None else numpyro.subsample(y, event_dim=0)
            batch = jax.tree.map(lambda x: numpyro.subsample(jnp.asarray(x), x.ndim - 1), given)
        if self.levels is not None:
            X = self.levels.substituted(X, numpyro.sample(SITE, self.levels.prior()), jnp)
        f = sparse_network(
            None,
            X,
            hidden=self.hidden,
            n_active=self.n_active,
            active_share=self.active_share,
            n_outputs=self.likelihood.n_outputs,
            slab=self.slab,
            activation=self.activation,
            gates=self.gates,
            n_terms=self.n_terms,
            monotonic=self.monotonic,
        )
        latents = {
            name: numpyro.sample(name, law) for name, law in self.likelihood.priors().items()
        }
        numpyro.deterministic("f", f)
        if self.groups is not None:
            priors = self.groups.priors(self.likelihood)
            sites = {name: numpyro.sample(name, law) for name, law in priors.items()}
            if batch.groups is not None:
                f = self.groups.shifted(f, sites, batch.groups, self.likelihood)
            elif y is not None:
                raise InputError("The model has group effects, so it needs groups beside y.")
        with rows:
            total = given.total_weight(n_rows)
            batch.observe(self.likelihood, f, latents, y, total, self.likelihood_power)

    def __repr__(self) -> str:
        """Without the parts that it lacks. Checkpoints know their model by this text."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        parts = ", ".join(f"{name}={x!r}" for name, x in values.items() if x not in (None, 0))
        return f"{type(self).__qualname__}({parts})"

    def __post_init__(self) -> None:
        check_likelihood(self.likelihood)
        architecture = self.architecture
        check_slab(self.slab, architecture.hidden)
        check_gates(self.gates, architecture.n_features)
        check_level_effects(self.levels, architecture.n_features)
        n_active, share = checked_sparsity(architecture, self.n_active, self.active_share)
        check_monotonic(self.monotonic, architecture, share)
        if not isinstance(self.groups, GroupEffects | None):
            raise InputError(f"groups must be None or GroupEffects(n_groups), not {self.groups!r}.")
        vars(self).update(
            n_terms=architecture.n_terms,
            n_features=architecture.n_features,
            hidden=architecture.hidden,
            n_active=None if share else n_active,
            active_share=share,
            likelihood_power=checks.positive_number("likelihood_power", self.likelihood_power),
        )
        if self.likelihood_power > 1:
            warn(
                f"likelihood_power={self.likelihood_power:g} is above 1, which gives a cold "
                "posterior. The theory needs α < 1, and intervals for f are narrower than those of "
                "ordinary Bayes.",
                TheoryWarning,
            )

    def varied(self, **changes: Any) -> Self:
        """A copy with other settings, which does not warn again of a cold posterior."""
        with held_back(TheoryWarning):
            return replace(self, **changes)

    @property
    def architecture(self) -> Architecture:
        return Architecture(
            self.n_features, self.hidden, self.likelihood.n_outputs, self.activation, self.n_terms
        )

    @property
    def network(self) -> Network:
        shape, n_active = self.architecture, self.n_active
        if n_active is None:
            n_active = checked_sparsity(shape, None, self.active_share)[0]
        return Network(
            None, shape, n_active, self.slab, self.gates, self.active_share, self.monotonic
        )

    @property
    def is_as_in_paper(self) -> bool:
        """Whether S is fixed, with no gates, learned or layer scales, additive path or effects."""
        has_scales = self.slab.is_learned or self.slab.layer_scales
        has_effects = self.levels or self.groups
        return not (self.active_share or self.gates or has_scales or self.n_terms or has_effects)

    @property
    def special_inputs(self) -> list[int]:
        """Those that are kept in, likely or monotonic, and so have another prior than the rest."""
        monotone = np.flatnonzero(self.monotonic.signs).tolist() if self.monotonic else []
        favoured = [*self.gates.always, *self.gates.likely] if self.gates else []
        return sorted({*monotone, *favoured})

    @property
    def n_coefficients(self) -> int:
        """T, the number of weights and biases."""
        return self.architecture.n_coefficients

    def forward(self, theta: ArrayLike, X: TableLike) -> Array:
        """The network's outputs for given coefficients.

        Parameters
        ----------
        theta : array of shape (..., T)
            Coefficients run layer by layer: the weights, of shape (fan_in, fan_out) in row-major
            order, then the biases. The additive path, if any, comes last.
        X : array of shape (rows, features)
            With `levels`, it must hold the effects and not level numbers.

        Returns
        -------
        array of shape (..., rows), or (..., rows, outputs) with several outputs
            In float64 NumPy, except under a JAX transformation.

        Examples
        --------
        >>> model = SparseBNN(1, (1,), 3, likelihood_power=0.5)
        >>> model.forward([1.0, -1.0, 2.0, 0.0], [[0.0], [3.0]])  # 2 relu(x - 1)
        array([0., 4.])
        >>> model.forward(np.zeros((10, 4)), np.zeros((5, 1))).shape
        (10, 5)
        """
        is_traced = isinstance(theta, jax.core.Tracer) or isinstance(X, jax.core.Tracer)
        xp = jnp if is_traced else np
        theta, X = xp.asarray(theta, float), xp.asarray(X, float)
        self.architecture.check_inputs(X)
        if theta.shape[-1:] != (self.n_coefficients,):
            raise InputError(
                f"theta must have {self.n_coefficients} coefficients on its last axis, "
                f"but has shape {theta.shape}."
            )
        return self.architecture.forward(theta, X, xp)

    def checked_rows(self, given: RowArguments, n_rows: int) -> RowArguments:
        given = given.checked(self.likelihood, n_rows)
        if given.groups is not None and self.groups is None:
            raise InputError("To take groups, the model needs groups=GroupEffects(n_groups).")
        if self.groups is not None and isinstance(given.groups, np.ndarray):
            self.groups.check(given.groups)
        return given

    def checked(self, X: object, y: object) -> tuple[Array, Array | None]:
        """The data as arrays, or an error if they do not suit the model."""
        if not isinstance(X, jax.core.Tracer):
            X = checks.inputs(X)
        self.architecture.check_inputs(X)
        if self.levels is not None and not isinstance(X, jax.core.Tracer):
            self.levels.check_inputs(X)
        if y is None:
            return X, None
        if not isinstance(y, jax.core.Tracer):
            y = checks.targets(y, len(X))
            self.likelihood.check_targets(y)
        if y.shape not in {(len(X),), (len(X), 1)}:
            raise InputError(f"y must have shape ({len(X)},), as X does rows, not {y.shape}.")
        return X, y
