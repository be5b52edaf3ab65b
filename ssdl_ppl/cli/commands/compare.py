"""`ssdl compare`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ssdl_ppl._runtime.own_warnings import held_back
from ssdl_ppl.cli import terminal
from ssdl_ppl.cli.options import (
    AsJson,
    Columns,
    Reading,
    Seed,
    TablePath,
    settings_option,
    with_option_sets,
)
from ssdl_ppl.cli.settings import MODEL_SETTINGS, Arguments, parse_settings
from ssdl_ppl.errors import TemperingWarning

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

    from ssdl_ppl.analysis.comparison import Comparison
    from ssdl_ppl.models.bnn import SparseBNN
    from ssdl_ppl.posterior.posterior import Posterior
    from ssdl_ppl.posterior.results import MCMCPosterior, SMCPosterior
    from ssdl_ppl.tables.training import TrainingData

# The defaults of `--set`. A larger problem is more like the user's, but slower to sample.
_MAX_ROWS = 200
"""Every step of the samplers reads all the rows."""
_MAX_INPUTS = 6
"""Each input adds coefficients, and so masks for the chains to visit."""
_N_ACTIVE = 12
"""Or half of the coefficients, if that is fewer, so that the network is sparse."""
_N_PARTICLES = 512
"""More give a more precise log evidence, in more time."""
_RUN_SETTINGS = ("max_rows", "max_inputs", "n_draws", "n_particles", "max_work")
_COLUMNS = {
    "mean_error": "Mean error",
    "noise_floor": "Noise floor",
    "sd_ratio": "Sd ratio",
    "wasserstein": "Wasserstein",
    "elbo_gap": "ELBO gap",
    "seconds": "Seconds",
}


@with_option_sets
def compare(
    table: TablePath,
    columns: Columns,
    reading: Reading,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write the results.")],
    settings: Annotated[
        list[str] | None, settings_option("A setting, as in n_active=8 or max_rows=400.")
    ] = None,
    default_model: Annotated[
        bool,
        typer.Option(
            "--default-model", help="Time guides and chains on the model that `fit` uses."
        ),
    ] = False,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Check variational fits of a small network against its exact posterior. Takes minutes."""
    import pandas as pd

    from ssdl_ppl.analysis import comparison
    from ssdl_ppl.analysis.figures import plot_comparisons
    from ssdl_ppl.cli import files
    from ssdl_ppl.io import storage

    data = files.training_data(table, reading, columns, task="regression")
    if default_model:
        return _against_time(data, settings or [], out, seed, as_json=as_json)
    given = parse_settings(settings or [], MODEL_SETTINGS + _RUN_SETTINGS)
    X, y, y_scale = _small_table(data, given, seed)
    model = _model(X.shape[1], y_scale, given)
    out.mkdir(parents=True, exist_ok=True)
    storage.check_writable(out / "comparison.csv")
    chosen = (
        f"A network small enough for the reference: hidden={model.hidden}, {model.activation}, "
        f"{model.n_active} of {model.n_coefficients} coefficients active, α = "
        f"{model.likelihood_power}; {len(X)} of {len(data.X)} rows, standardised; "
        f"{X.shape[1]} inputs from {data.X.shape[1]} columns ({', '.join(X)})."
    )
    terminal.note(chosen)
    terminal.note_device()

    reference, smc, guides = _fit_all(model, X, y, given, seed)
    fits = {"mcmc": reference, "smc": smc, **guides}
    comparisons = [
        comparison.compare(fit, reference, X, evidence=smc)
        for fit in fits.values()
        if fit is not reference
    ]
    scores = pd.concat([c.to_frame() for c in comparisons], ignore_index=True)
    for name, fit in fits.items():
        # Said once below, not once for each file.
        with (
            storage.replacing(out / f"{name}.nc") as temporary,
            held_back(TemperingWarning),
        ):
            fit.to_arviz(X, y, n_draws=500).to_netcdf(temporary)
    with storage.replacing(out / "comparison.csv") as temporary:
        scores.to_csv(temporary, index=False)
    with storage.replacing(out / "comparison.png") as temporary:
        plot_comparisons(list(map(vars, comparisons))).savefig(temporary, dpi=120)
    terminal.note(f"Wrote comparison.csv, comparison.png and a netCDF file for each fit to {out}")
    if model.likelihood_power != 1:
        terminal.note("The likelihood is tempered, so arviz.loo is wrong on these files.")
    if as_json:
        network = {name: getattr(model, name) for name in MODEL_SETTINGS[:4]}
        result = {"network": network, "n_rows": len(X), "inputs": list(X)}
        print(json.dumps(result | {"fits": json.loads(scores.to_json(orient="records"))}, indent=2))
    else:
        _show(comparisons, reference, smc)


def _against_time(
    data: "TrainingData", settings: list[str], out: Path, seed: int, *, as_json: bool
) -> None:
    from ssdl_ppl.estimators import effort
    from ssdl_ppl.estimators.regressor import SparseBNNRegressor
    from ssdl_ppl.io import storage

    estimator = SparseBNNRegressor(
        verbose=True, **parse_settings(settings, (*MODEL_SETTINGS, "n_steps"))
    )
    out.mkdir(parents=True, exist_ok=True)
    storage.check_writable(out / "effort.csv")
    table = effort.error_against_time(estimator, data.X, data.y, seed)
    with storage.replacing(out / "effort.csv") as temporary:
        table.to_csv(temporary, index=False)
    with storage.replacing(out / "effort.png") as temporary:
        effort.plot_error_against_time(table).savefig(temporary, dpi=120)
    terminal.note(f"Wrote effort.csv and effort.png to {out}")
    if as_json:
        print(json.dumps({**table.attrs, "fits": table.to_dict("records")}, indent=2))
        return
    print(f"The reference is many longer chains. {table.attrs['reference']}.")
    header = "Fit", "Seconds", "Mean error", "Sd ratio", "Smallest sd ratio", "Inclusion error"
    rows = [(name, *(f"{x:.2f}" for x in rest)) for name, *rest in table.itertuples(index=False)]
    terminal.show_table("In the reference's posterior sds", header, rows)


def _small_table(
    data: "TrainingData", given: Arguments, seed: int
) -> "tuple[pd.DataFrame, np.ndarray, float]":
    """Random rows and the inputs that a forest finds most useful, standardised; and y's scale."""
    import numpy as np
    from sklearn.ensemble import ExtraTreesRegressor

    from ssdl_ppl._runtime import checks
    from ssdl_ppl.tables.inputs import standardised_design
    from ssdl_ppl.tables.scaling import Scaling, TargetScaling

    max_rows = checks.whole_number("max_rows", given.get("max_rows", _MAX_ROWS), minimum=2)
    max_inputs = checks.whole_number("max_inputs", given.get("max_inputs", _MAX_INPUTS))
    shuffled = np.random.default_rng(seed).permutation(len(data.y))
    X = standardised_design(data.X)
    if X.shape[1] > max_inputs:
        forest = ExtraTreesRegressor(50, min_samples_leaf=5, random_state=seed)
        forest.fit(X.iloc[shuffled[:2000]], data.y.iloc[shuffled[:2000]])
        X = X.iloc[:, np.sort(np.argsort(-forest.feature_importances_)[:max_inputs])]
    rows = np.sort(shuffled[:max_rows])
    X, y = X.iloc[rows], data.y.iloc[rows].to_numpy()
    scaling = TargetScaling.of(y)
    return Scaling.of_inputs(X.to_numpy()).apply(X), scaling.apply(y), scaling.scale


def _model(n_features: int, y_scale: float, given: Arguments) -> "SparseBNN":
    from ssdl_ppl.models.bnn import SparseBNN

    # Small and smooth, which lets the chains mix.
    defaults: Arguments = {
        "hidden": (6,),
        "n_active": 1,
        "activation": "tanh",
        "likelihood_power": 0.99,
    }
    model = SparseBNN(
        n_features, **defaults | {k: v for k, v in given.items() if k in MODEL_SETTINGS}
    )
    n_active = given.get("n_active", min(_N_ACTIVE, -(-model.n_coefficients // 2)))
    return model.varied(n_active=n_active, likelihood=model.likelihood.rescaled(y_scale))


def _fit_all(
    model: "SparseBNN", X: "pd.DataFrame", y: "np.ndarray", given: Arguments, seed: int
) -> "tuple[MCMCPosterior, SMCPosterior, dict[str, Posterior]]":
    from ssdl_ppl.guides.spike_slab import SpikeSlabGuide
    from ssdl_ppl.mcmc.fit import fit_mcmc
    from ssdl_ppl.mcmc.smc import fit_smc
    from ssdl_ppl.models.slabs.gaussian import GaussianSlab
    from ssdl_ppl.svi.fit import fit_svi

    def passed(*names: str) -> Arguments:
        return {name: given[name] for name in names if name in given}

    particles: Arguments = {"n_particles": _N_PARTICLES} | passed("n_particles", "max_work")
    reference = fit_mcmc(model, X, y, seed=seed, **passed("n_draws", "max_work"))
    smc = fit_smc(model, X, y, seed=seed, **particles)
    guides: dict[str, Posterior] = {}
    for covariance in (
        ("diagonal", "full") if isinstance(model.slab, GaussianSlab) else ("diagonal",)
    ):
        guide = SpikeSlabGuide(model, covariance=covariance)
        guides[f"svi_{covariance}"] = fit_svi(model, X, y, guide=guide, seed=seed, n_components=1)
    return reference, smc, guides


def _show(comparisons: "list[Comparison]", reference: "MCMCPosterior", smc: "SMCPosterior") -> None:
    import numpy as np
    import pandas as pd

    def cell(value: float) -> str:
        return "" if np.isnan(value) else f"{value:.2f}"

    print(f"MCMC reference ({reference.seconds:.0f} s). {reference.diagnostics}.")
    print(f"Log evidence from SMC: {smc.log_evidence:.2f} ± {smc.log_evidence_se:.2f}.")
    rows = [(c.guide, *(cell(getattr(c, name)) for name in _COLUMNS)) for c in comparisons]
    terminal.show_table("In the reference's posterior sds", ("Fit", *_COLUMNS.values()), rows)
    rows = [
        (
            c.guide,
            f"{c.worst_mean_error:.2f} in row {c.worst_mean_row}",
            f"{c.worst_sd_ratio:.2f} in row {c.worst_sd_row}",
        )
        for c in comparisons
    ]
    title = "The worst rows, numbered as in the netCDF files"
    terminal.show_table(title, ("Fit", "Largest mean error", "Smallest sd ratio"), rows)
    inclusion = pd.DataFrame(
        {"mcmc": comparisons[0].inclusion["reference"]}
        | {c.guide: c.inclusion["fit"] for c in comparisons}
    )
    rows = [(str(name), *map(cell, row)) for name, row in inclusion.iterrows()]
    terminal.show_table("Inclusion probabilities", ("Input", *inclusion), rows)
