"""A posterior from what `Posterior.to_record` saved."""

from ssdl_ppl._runtime.types import Model, Record
from ssdl_ppl.guides.spike_slab import SpikeSlabGuide
from ssdl_ppl.posterior import results
from ssdl_ppl.posterior.context import FitContext
from ssdl_ppl.posterior.diagnostics import Diagnostics
from ssdl_ppl.posterior.guide_draws import GuideDraws, MixtureDraws
from ssdl_ppl.posterior.posterior import Posterior
from ssdl_ppl.posterior.reports import ELBOReport, EvidenceReport
from ssdl_ppl.posterior.source import DrawSource
from ssdl_ppl.posterior.stored_draws import LiveDraws, StoredDraws

KINDS: dict[str, type[Posterior]] = {
    "variational": results.GuidePosterior,
    "mixture": results.MixturePosterior,
    "moved": results.RefinedPosterior,
    "sampled": results.VariationalPosterior,
    "mcmc": results.MCMCPosterior,
    "gated": results.MCMCPosterior,
    "smc": results.SMCPosterior,
}


def posterior_from_record(kind: str, record: Record, model: Model | None = None) -> Posterior:
    context = FitContext.from_record(record["setting"], model)
    if start := record["variational"]:
        start = posterior_from_record(
            "mixture" if "weights" in start else "variational", start, model
        )
    source, report = _source(kind, context, record), _report(context, record)
    return KINDS[kind](context, source, report, record["seed"], record["seconds"], start)


def _source(kind: str, context: FitContext, record: Record) -> DrawSource:
    structure = context.blank_problem().structure()
    if "guide" not in record:
        return (LiveDraws if "held" in record else StoredDraws).from_record(structure, record)
    guide = SpikeSlabGuide(context.model, **record["guide"])
    guide.build(structure).check_params(record["params"])
    source = GuideDraws(structure, guide, record["params"])
    if kind == "mixture":
        others = [GuideDraws(structure, guide, params) for params in record["other_params"]]
        return MixtureDraws([source, *others], record["weights"])
    return source


def _report(context: FitContext, record: Record) -> ELBOReport | Diagnostics | EvidenceReport:
    if "diagnostics" in record:
        return Diagnostics(**record["diagnostics"])
    if "run_log_evidence" in record:
        return EvidenceReport(record["run_log_evidence"])
    elbo, error = record["elbo"]
    rest = (record[name] for name in ("history", "training", "credit", "start_elbos"))
    return ELBOReport(elbo, error, context.x_shape[0], *rest)
