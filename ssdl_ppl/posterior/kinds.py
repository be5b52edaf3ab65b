"""Which class opens each kind of saved posterior."""

from collections.abc import Callable
from typing import Any

from ssdl_ppl.inference.posterior import Posterior
from ssdl_ppl.inference.refined import RefinedPosterior
from ssdl_ppl.inference.sampled import SampledPosterior
from ssdl_ppl.inference.smc import SMCPosterior
from ssdl_ppl.inference.variational import VariationalPosterior
from ssdl_ppl.posterior.chains import MCMCPosterior
from ssdl_ppl.posterior.gated import GatedPosterior
from ssdl_ppl.storage import Record

POSTERIORS: dict[str, Any] = {
    cls.kind: cls
    for cls in (
        VariationalPosterior,
        RefinedPosterior,
        SampledPosterior,
        MCMCPosterior,
        GatedPosterior,
        SMCPosterior,
    )
}


def posterior_from_record(
    kind: str, record: Record, model: Callable[..., Any] | None = None
) -> Posterior:
    return POSTERIORS[kind].from_record(record, model)
