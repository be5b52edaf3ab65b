"""The files that a command reads and writes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ssdl_ppl.cli import terminal
from ssdl_ppl.cli.options import Columns, Reading
from ssdl_ppl.errors import InputError
from ssdl_ppl.io import storage
from ssdl_ppl.tables import training
from ssdl_ppl.tables.conventions import Conventions
from ssdl_ppl.tables.reading import read_table


def check_outputs(outputs: Sequence[Path | None], inputs: Sequence[Path]) -> None:
    """Before any work is done."""
    taken = [path.resolve() for path in inputs]
    for path in filter(None, outputs):
        storage.check_writable(path)
        if path.resolve() in taken:
            raise InputError(f"Writing {path} would overwrite another file of this command.")
        taken.append(path.resolve())


def conventions(reading: Reading) -> Conventions:
    marks = {name: tuple(getattr(reading, name) or ()) for name in ("missing", "not_missing")}
    options: dict[str, Any] = vars(reading) | marks
    return Conventions(**options)


def training_data(
    path: Path, reading: Reading, columns: Columns, **options: Any
) -> training.TrainingData:
    found = read_table(path, conventions(reading))
    for message in found.notes:
        terminal.note(message)
    given = {name: value for name, value in vars(columns).items() if value is not None}
    data = training.training_data(found, **given, **options)
    for message in data.notes[len(found.notes) :]:
        terminal.note(message)
    return data
