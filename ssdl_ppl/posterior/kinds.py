"""Which class opens each kind of saved posterior."""

from typing import Any

from ssdl_ppl._runtime.types import Model
from ssdl_ppl.io.storage import Record
from ssdl_ppl.mcmc.smc import SMCPosterior
from ssdl_ppl.posterior.chains import MCMCPosterior
from ssdl_ppl.posterior.gated_draws import GatedPosterior
from ssdl_ppl.posterior.guide_draws import VariationalPosterior
from ssdl_ppl.posterior.posterior import Posterior
from ssdl_ppl.posterior.refined import RefinedPosterior
from ssdl_ppl.posterior.stored_draws import SampledPosterior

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


def posterior_from_record(kind: str, record: Record, model: Model | None = None) -> Posterior:
    return POSTERIORS[kind].from_record(record, model)
