"""`ssdl demo`."""

from pathlib import Path
from typing import Annotated

import typer

from ssdl_ppl.cli import summaries, terminal
from ssdl_ppl.cli.options import Seed

_NAMES = {
    "bp": "blood_pressure",
    "s1": "total_cholesterol",
    "s2": "ldl",
    "s3": "hdl",
    "s4": "cholesterol_to_hdl",
    "s5": "log_triglycerides",
    "s6": "blood_sugar",
    "target": "progression",
}


def demo(
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also save the data and the model here.")
    ] = None,
    seed: Seed = 0,
) -> None:
    """Fit real data on diabetes, and score the fit on patients that it has not seen."""
    from sklearn.datasets import load_diabetes

    from ssdl_ppl.cli import held_out
    from ssdl_ppl.estimators.regressor import SparseBNNRegressor
    from ssdl_ppl.io import storage
    from ssdl_ppl.tables.cells import Table
    from ssdl_ppl.tables.training import training_data

    if out is not None:
        out.mkdir(parents=True, exist_ok=True)
        storage.check_writable(out / "diabetes.ssdl")
    table = load_diabetes(as_frame=True, scaled=False).frame.rename(columns=_NAMES)
    data = training_data(Table("diabetes.csv", table), "progression")
    print(
        f"Diabetes progression after one year: {len(table)} patients, {data.X.shape[1]} inputs\n"
        "(Efron, Hastie, Johnstone and Tibshirani, 2004, as bundled with scikit-learn).",
        flush=True,
    )
    terminal.note_device()
    estimator = SparseBNNRegressor(random_state=seed, verbose=True)
    scored = held_out.fit_and_score(estimator, data, seed)
    assert scored is not None
    summaries.show_fit(estimator, scored.scores)
    if out is not None:
        from ssdl_ppl.cli.report import write_report

        fitted = {"n_rows": estimator.provenance_["n_rows"], "held_out": scored.scores}
        estimator.provenance_ = data.description() | fitted
        estimator.save(out / "diabetes.ssdl")
        with storage.replacing(out / "diabetes.csv") as temporary:
            table.to_csv(temporary, index=False)
        fitted_rows = data.of_rows(~data.X.index.isin(scored.rows.X.index))
        write_report(out / "diabetes.html", estimator, fitted_rows, scored)
        terminal.note(f"Saved the data, the model and a report, {out / 'diabetes.html'}.")
        terminal.note(f"Next: ssdl predict {out / 'diabetes.ssdl'} {out / 'diabetes.csv'}")
