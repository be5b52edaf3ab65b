"""The public guide: it learns the model's structure, then picks a family for each network."""

from collections.abc import Mapping

from numpyro.distributions import Distribution

from ssdl_ppl._runtime.types import Array, Model
from ssdl_ppl.errors import InputError
from ssdl_ppl.guides import families
from ssdl_ppl.guides.factorised import FactorisedGuide
from ssdl_ppl.guides.families.base import Family
from ssdl_ppl.guides.latents import LatentFactor
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.models.network import refuse_an_active_share
from ssdl_ppl.models.structure import Structure, inspect_model

_FAMILIES: dict[tuple[str, str], type[Family]] = {
    (family.mask, family.covariance): family
    for family in (getattr(families, name) for name in dir(families))
}


class SpikeSlabGuide:
    """A guide whose every draw has exactly S active coefficients.

    It serves any model that calls `sparse_network`; other latent sites get Gaussian factors.
    Train it with `fit_svi`, or with NumPyro's own `SVI` and `SparseELBO`. Like NumPyro's automatic
    guides, it reads the model's sites on its first call.

    Parameters
    ----------
    model : callable
        A `SparseBNN`, or a NumPyro model that calls `sparse_network`.
    mask : {"moments", "relaxed", "enumerated"}
        "moments" is a conditional Bernoulli law, trained through the mean and variance of
        mask × slab; it serves at any size. "relaxed" is the same law, trained by passing
        gradients straight through exact draws; it suits small networks. "enumerated" gives each of
        at most 2,000 masks a free probability and its own slab; it has the tightest ELBO.
    covariance : {"diagonal", "full"}
        "full" needs a `GaussianSlab`. An enumerated guide then has an S×S factor for each mask.
        The others fix the surely active coefficients at probability 1 and give them one factor,
        for S up to 1,000.

    Examples
    --------
    >>> import numpy as np, numpyro
    >>> model = SparseBNN(4, (), 1, likelihood_power=0.9)
    >>> guide = numpyro.handlers.seed(SpikeSlabGuide(model), rng_seed=0)
    >>> sites = numpyro.handlers.trace(guide).get_trace(np.ones((100, 4)))
    >>> sites["mask"]["value"].shape, int(sites["mask"]["value"].sum())
    ((5,), 1)
    """

    def __init__(
        self, model: Model, *, mask: str = "moments", covariance: str = "diagonal"
    ) -> None:
        if (mask, covariance) not in _FAMILIES:
            offered = ", ".join(f"({m!r}, {c!r})" for m, c in _FAMILIES)
            raise InputError(
                f"mask={mask!r} with covariance={covariance!r} is not offered. "
                f"The pairs (mask, covariance) are {offered}."
            )
        self.model, self.mask, self.covariance = model, mask, covariance
        self._factorised: FactorisedGuide | None = None
        if isinstance(model, SparseBNN):
            # Its network is known without data, so a family that cannot serve it says so now.
            _FAMILIES[mask, covariance](model.network)

    def __call__(self, *args: object, **kwargs: object) -> None:
        self.factorised(*args, **kwargs)()

    def __repr__(self) -> str:
        return f"SpikeSlabGuide(mask={self.mask!r}, covariance={self.covariance!r})"

    def for_model(self, model: Model) -> "SpikeSlabGuide":
        """A new guide of the same family, so that a posterior never shares its guide."""
        if self.model != model:
            raise InputError(f"The guide was built for {self.model!r}, not for {model!r}.")
        return SpikeSlabGuide(model, mask=self.mask, covariance=self.covariance)

    def factorised(self, *args: object, **kwargs: object) -> FactorisedGuide:
        """The guide for this model's sites. Only the first call needs the model's arguments."""
        if self._factorised is None:
            self._factorised = self.build(inspect_model(self.model, args, kwargs))
        return self._factorised

    def build(self, structure: Structure) -> FactorisedGuide:
        """Fix the guide to a model structure that is already known."""
        refuse_an_active_share(structure.networks, "SpikeSlabGuide")
        family = _FAMILIES[self.mask, self.covariance]
        self._factorised = FactorisedGuide(
            tuple(map(family, structure.networks)), tuple(map(LatentFactor, structure.latents))
        )
        return self._factorised

    def mask_distributions(self, params: Mapping[str, Array]) -> dict[str, Distribution]:
        """The exact law of each mask site.

        Parameters
        ----------
        params : dict
            The guide's fitted parameters, such as `posterior.params`.

        Returns
        -------
        dict of str to Distribution
            For each mask site's name, a law with the event shape (T,).

        Examples
        --------
        >>> import numpy as np
        >>> from ssdl_ppl import fit_svi
        >>> rng = np.random.default_rng(0)
        >>> X = rng.normal(size=(100, 4))
        >>> y = X[:, 2] + rng.normal(0, 0.1, 100)
        >>> model = SparseBNN(4, (), 1, likelihood_power=0.9)
        >>> fit = fit_svi(model, X, y, n_starts=1, progress=False)
        >>> fit.guide.mask_distributions(fit.params)["mask"].event_shape
        (5,)
        """
        if self._factorised is None:
            raise InputError("The guide has not seen its model yet. Fit it first.")
        pairs = self._factorised.by_family(params)
        return {family.network.site("mask"): family.mask_law(own) for family, own in pairs}
