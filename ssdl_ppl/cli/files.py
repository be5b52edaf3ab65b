"""The files that a command reads and writes."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ssdl_ppl.cli import terminal
from ssdl_ppl.cli.options import Columns, Knowledge, Reading
from ssdl_ppl.errors import InputError
from ssdl_ppl.io import storage
from ssdl_ppl.tables import training
from ssdl_ppl.tables.conventions import Conventions
from ssdl_ppl.tables.encoding import mark_as_read
from ssdl_ppl.tables.outcomes import Outcome
from ssdl_ppl.tables.reading import read_table


def check_outputs(outputs: Sequence[Path | None], inputs: Sequence[Path]) -> None:
    """Refuse, before any work, an output that is not writable or is another of these files."""
    taken = [path.resolve() for path in inputs]
    for path in filter(None, outputs):
        storage.check_writable(path)
        if path.resolve() in taken:
            raise InputError(f"Writing {path} would overwrite another file of this command.")
        taken.append(path.resolve())


def conventions(reading: Reading) -> Conventions:
    missing, not_missing = tuple(reading.missing or ()), tuple(reading.not_missing or ())
    return replace(Conventions(**vars(reading)), missing=missing, not_missing=not_missing)


def training_data(
    path: Path,
    reading: Reading,
    columns: Columns,
    *,
    task: str | None,
    knowledge: Knowledge | None = None,
    outcome: Outcome | None = None,
) -> training.TrainingData:
    """Read the table and choose its columns, with each decision noted on standard error."""
    found = read_table(path, conventions(reading))
    for message in found.notes:
        terminal.note(message)
    given = {name: value for name, value in vars(columns).items() if value is not None}
    marked = {name: value or [] for name, value in vars(knowledge or Knowledge()).items()}
    given |= {"groups": marked.pop("group"), "marked": marked}
    data = training.training_data(found, **given, task=task, outcome=outcome)
    for message in data.notes[len(found.notes) :]:
        terminal.note(message)
    mark_as_read(data.X, data.reading)
    return data
