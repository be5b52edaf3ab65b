"""The warning of a cold posterior, whose α is above 1."""

import dataclasses
import warnings

from ssdl_ppl._runtime.callers import callers
from ssdl_ppl.errors import TheoryWarning

_CONSTRUCTION = (__name__, "ssdl_ppl.models.bnn", dataclasses.__name__)
"""The modules between a call of `SparseBNN` or `replace` and `is_built_by_user`."""


def is_built_by_user() -> bool:
    """Whether the model under construction is not one of the package's many copies of a model."""
    builder = next((name for name, _ in callers() if name not in _CONSTRUCTION), "")
    return not builder.startswith("ssdl_ppl.")


def warn_if_cold(likelihood_power: float) -> None:
    if likelihood_power > 1:
        is_outside = [not name.startswith(("ssdl_ppl.", *_CONSTRUCTION)) for name, _ in callers()]
        warnings.warn(
            f"likelihood_power={likelihood_power:g} is above 1, which gives a cold posterior. The "
            "theory needs α < 1, and intervals for f are narrower than those of ordinary Bayes.",
            TheoryWarning,
            stacklevel=next((n for n, outside in enumerate(is_outside, 1) if outside), 1),
        )
