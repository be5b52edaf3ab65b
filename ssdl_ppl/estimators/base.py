"""What the sparse estimators share: settings, members, inclusion and saving."""

import warnings
from typing import Any, Self

import numpy as np
import pandas as pd

from ssdl_ppl import checks, storage
from ssdl_ppl.errors import ConvergenceWarning, InputError
from ssdl_ppl.estimators.explaining import Explaining
from ssdl_ppl.estimators.members import MemberFitter, Members
from ssdl_ppl.estimators.mixture import Mixture
from ssdl_ppl.estimators.recipes import Style, recipes_for
from ssdl_ppl.estimators.table import Training
from ssdl_ppl.inference.kinds import posterior_from_record
from ssdl_ppl.inference.mcmc import fit_mcmc
from ssdl_ppl.inference.sampling.draws import MOST_WORK, refuse_if_too_large
from ssdl_ppl.likelihoods import Likelihood
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.progress import progress_bar


class SparseEstimator(Explaining):
    _fills = True
    """`certify` turns this off. It starts from a guide, and a sparse one is the more accurate."""

    def __init__(
        self,
        hidden: Any = "auto",
        n_active: int | str = "auto",
        *,
        likelihood_power: float = 0.99,
        slab: Any = None,
        activation: Any = "auto",
        likelihood: Likelihood | None = None,
        method: str = "svi",
        n_members: int | str = "auto",
        n_steps: int = 6000,
        mcmc_options: dict[str, Any] | None = None,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool | None = None,
    ) -> None:
        self.hidden = hidden
        self.n_active = n_active
        self.likelihood_power = likelihood_power
        self.slab = slab
        self.activation = activation
        self.likelihood = likelihood
        self.method = method
        self.n_members = n_members
        self.n_steps = n_steps
        self.mcmc_options = mcmc_options
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _fit_members(
        self, training: Training, y: np.ndarray, likelihood: Likelihood, styles: list[Style]
    ) -> None:
        """`y` is the target as the likelihood reads it."""
        X = training.inputs.standardised(training.codes)
        recipes = recipes_for(self.get_params(deep=False), X.shape, likelihood, styles)
        if not self._fills:
            recipes = [recipe._replace(filled=None, is_broad=True) for recipe in recipes]
        models = [recipe.sparse for recipe in recipes]
        n_steps = checks.whole_number("n_steps", self.n_steps)
        seed, show = self._seed(), self._show
        sampler = self._sampler(models, len(X), show) if self.method == "mcmc" else None
        # The sampler is the long part, and shows its own progress.
        with (
            progress_bar(
                "Fitting", len(models), show=show if sampler is None else False
            ) as advance,
            warnings.catch_warnings(),
        ):
            # Only the members that are kept matter, and they are looked at below.
            warnings.simplefilter("ignore", ConvergenceWarning)
            members = MemberFitter(X, y, n_steps, advance, sampler).fit(
                recipes, groups=training.groups, seed=seed, n_jobs=self.n_jobs
            )
        self._learn_inputs(training)
        self._adopt(members, seed)
        doubts = [posterior.doubt() for posterior in self.posteriors_]
        if self.weights_ @ [doubt is not None for doubt in doubts] > 0.5:
            warnings.warn(next(filter(None, doubts)), ConvergenceWarning, stacklevel=3)

    def _adopt(self, members: Members, seed: int) -> None:
        """Become the mixture of members that were fitted to standardised inputs."""
        self.posteriors_, self.weights_, self._path = members
        self._mixture = Mixture.of(self.posteriors_, self.weights_, seed)
        varies = np.isfinite(self._inputs.scaling.scale)
        owners = np.where(varies, self._inputs.encoding.owners, -1)
        each = [member.group_inclusion(owners, self.n_features_in_) for member in self.posteriors_]
        self.feature_inclusion_ = (self.weights_ @ each).clip(0, 1)

    def _keep_certified(self, posterior: Any, seed: int, y_range: Any) -> None:
        """Become the one posterior that `certify` bounds, and predict as its bound assumes."""
        self._adopt(Members([posterior], np.ones(1), []), seed)

    @property
    def _has_density(self) -> bool:
        return self._mixture.members[0].likelihood.has_density

    def _require_density(self, wanted: str) -> None:
        if not self._has_density:
            raise InputError(f"{wanted} needs a law of y, and a Gibbs likelihood has only a loss.")

    def _sampler(self, models: list[SparseBNN], n_rows: int, show: bool | None) -> dict[str, Any]:
        """The arguments for `fit_mcmc`. A network that it would refuse is refused now."""
        options = {"progress": show, "n_jobs": self.n_jobs} | dict(self.mcmc_options or {})
        if unknown := set(options) - set(fit_mcmc.__kwdefaults__ or ()):
            raise InputError(f"mcmc_options has {sorted(unknown)}, which fit_mcmc does not take.")
        for model in models:
            try:
                refuse_if_too_large(n_rows, [model], options.get("max_work", MOST_WORK))
            except InputError as error:
                raise InputError(f"{error} An estimator takes it in mcmc_options.") from None
        return options

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_mixture")

    @property
    def n_active_(self) -> int:
        """The largest S among the members."""
        return max(posterior.structure.networks[0].n_active for posterior in self.posteriors_)

    @property
    def path_(self) -> pd.DataFrame:
        """Each member's S and ELBO, and its score on rows held out, in standardised units."""
        columns = ["member", "n_active", "elbo", "held_out_log_density"]
        return pd.DataFrame(self._path, columns=columns)

    def to_record(self) -> storage.Record:
        return super().to_record() | {
            "posteriors": [[member.kind, member.to_record()] for member in self.posteriors_],
            "weights": self.weights_,
            "path": self._path,
            "mixture": self._mixture.to_record(),
            "feature_inclusion": self.feature_inclusion_,
            "feature_importances": self.feature_importances_,
        }

    @classmethod
    def from_record(cls, record: storage.Record) -> Self:
        self = super().from_record(record)
        self.posteriors_ = [posterior_from_record(*member) for member in record["posteriors"]]
        self.weights_, self._path = record["weights"], record["path"]
        self._mixture = Mixture.from_record(record["mixture"])
        self.feature_inclusion_ = record["feature_inclusion"]
        unknown = np.full(self.n_features_in_, np.nan)
        self.feature_importances_ = record.get("feature_importances", unknown)
        return self
