"""`ssdl show`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

from ssdl_ppl.cli import summaries, terminal
from ssdl_ppl.cli.options import AsJson, ModelPath

if TYPE_CHECKING:
    from ssdl_ppl._runtime.types import Record


def show(model: ModelPath, as_json: AsJson = False) -> None:
    """Show a saved model's settings, columns, scores and versions."""
    from ssdl_ppl.io import storage

    header = storage.read_whole(model)
    with storage.naming_damage(model):
        _show(model, header, as_json=as_json)


def _show(model: Path, header: "Record", *, as_json: bool) -> None:
    from ssdl_ppl.loading import LOADABLE, load
    from ssdl_ppl.models import records

    about = {name: header[name] for name in ("kind", "format_version", "versions")}
    estimator, content = None, header["content"]
    if own := sorted(records.own_likelihoods(content)):
        about |= _of_own_likelihood(content, own)
    elif "settings" in content:
        estimator = load(model)
        roles = {column.name: column.kind for column in estimator.inputs_.encoding.columns}
        about |= {"columns": roles} | estimator.provenance_
        about["settings"] = {name: str(value) for name, value in estimator.get_params().items()}
        if hasattr(estimator, "feature_inclusion_"):
            about |= summaries.input_facts(estimator)
    elif "setting" in content:
        about |= _of_posterior(content)
    elif header["kind"] in LOADABLE:
        load(model)  # To see that it opens.
    if as_json:
        print(json.dumps(about, indent=2))
        return
    kind = about["kind"].replace("_", " ") + " model" * (about["kind"] == "survival")
    print(terminal.printable(f"{model.name} holds a {kind}."))
    summaries.show_data(about)
    if estimator is not None and "features" in about:
        summaries.show_fit(estimator, about.get("held_out"))
    for title in ("notes", "warnings"):
        if about.get(title):
            print(f"\n{title.title()}", *map(terminal.printable, about[title]), sep="\n- ")
    if "certificate" in about:
        print(terminal.printable(f"\n{about['certificate']}"))
    versions = about["versions"] | {"file format": str(about["format_version"])}
    for title, pairs in (("Settings", about.get("settings")), ("Versions", versions)):
        if pairs:
            terminal.show_table(title, ("", ""), pairs.items())


def _of_own_likelihood(content: "Record", names: list[str]) -> "Record":
    """What can be said without the user's code."""
    from ssdl_ppl.models.records import decode

    about = decode(content.get("provenance")) or {"n_rows": content["setting"]["x_shape"][0]}
    remedy = f"ssdl_ppl.load(path, likelihood={names[0] if len(names) == 1 else '[...]'})"
    note = f"Its likelihood is your own {' and '.join(names)}. Open it in Python, with {remedy}."
    return about | {"notes": [*about.get("notes", ()), note]}


def _of_posterior(content: "Record") -> "Record":
    from ssdl_ppl.models.records import decode

    settings = {"model": decode(content["setting"]["model"]) or "your own", "seed": content["seed"]}
    settings |= content.get("guide", {})
    if content.get("elbo"):
        settings["ELBO"] = "{:.2f} ± {:.2f}".format(*content["elbo"])
    n_rows = content["setting"]["x_shape"][0]
    return {"n_rows": n_rows, "settings": {name: str(value) for name, value in settings.items()}}
