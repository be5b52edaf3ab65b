"""`ssdl show` and `ssdl fit --dry-run`."""

import json
from pathlib import Path
from typing import Any

from ssdl_ppl.cli import terminal
from ssdl_ppl.io import storage
from ssdl_ppl.tables.training import TrainingData


def dry_run(data: TrainingData, as_json: bool) -> None:
    if as_json:
        print(json.dumps(data.description(), indent=2))
    else:
        _show_table(data.description())


def saved(path: Path, as_json: bool) -> None:
    header = storage.read_whole(path)
    about = {name: header[name] for name in ("kind", "format_version", "versions")}
    estimator, content = None, header["content"]
    if "settings" in content:
        from ssdl_ppl.io.loading import load

        estimator = load(path)
        roles = {column.name: column.kind for column in estimator._inputs.encoding.columns}
        about |= {"columns": roles} | estimator.provenance_
        about["settings"] = {name: str(value) for name, value in estimator.get_params().items()}
        if hasattr(estimator, "feature_inclusion_"):
            about |= terminal.input_facts(estimator)
    elif "setting" in content:
        about |= _of_posterior(content)
    if as_json:
        print(json.dumps(about, indent=2))
        return
    print(terminal.printable(f"{path.name} holds a {about['kind'].replace('_', ' ')}."))
    _show_table(about)
    if "features" in about:
        terminal.show_fit(estimator, about.get("held_out"))
    for title in ("notes", "warnings"):
        if about.get(title):
            print(f"\n{title.title()}", *map(terminal.printable, about[title]), sep="\n- ")
    if "certificate" in about:
        print(terminal.printable(f"\n{about['certificate']}"))
    versions = about["versions"] | {"file format": str(about["format_version"])}
    for title, pairs in (("Settings", about.get("settings")), ("Versions", versions)):
        if pairs:
            terminal.show_table(title, ("", ""), pairs.items())


def _of_posterior(content: storage.Record) -> dict[str, Any]:
    from ssdl_ppl.models.records import decode

    settings = {"model": decode(content["setting"]["model"]) or "your own", "seed": content["seed"]}
    settings |= content.get("guide", {})
    if content.get("elbo"):
        settings["ELBO"] = "{:.2f} ± {:.2f}".format(*content["elbo"])
    n_rows = content["setting"]["x_shape"][0]
    return {"n_rows": n_rows, "settings": {name: str(value) for name, value in settings.items()}}


def _show_table(about: dict[str, Any]) -> None:
    rows = [
        (label, f"{about[key]:.6g}" if isinstance(about[key], float) else str(about[key]))
        for key, label in (
            ("table", "Table"),
            ("task", "Task"),
            ("target", "Target"),
            ("n_rows", "Rows"),
            ("target_mean", "Mean of the target"),
        )
        if about.get(key) is not None
    ]
    rows += [(f"Rows of {label}", str(count)) for label, count in about.get("classes", {}).items()]
    if rows:
        terminal.show_table("Data", ("", ""), rows)
    if "columns" in about:
        columns = [(str(j), *pair) for j, pair in enumerate(about["columns"].items(), 1)]
        terminal.show_table("Columns", ("", "Name", "Read as"), columns)
