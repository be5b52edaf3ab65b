"""PyArrow's parsing of plain numbers, against the patterns that read any other."""

import numpy as np
import pandas as pd
import pytest

from ssdl_ppl.errors import InputError
from ssdl_ppl.tables import numbers
from ssdl_ppl.tables.conventions import Conventions
from ssdl_ppl.tables.reading import read_table

HEADER = ["dose", "size", "note", "y"]
NUMBERS = ["", "NA", " 7 ", "+1", "1e3", "-.5", "5.", '"2.5"', "007", "5%", "inf", "0x1F", "1_0"]
WORDS = ["", " ash ", '"a{}b"', '"two\nlines"', '"say ""so"""', '5" pipe', "größe", "\ufeffx", "-"]
ROWS = [[], [""] * 4, HEADER, ["Total", "1", "", "2"], ["a remark"], ["1", "2", "a", "3", ""]]


def messy_text(rng, separator):
    def cell(odd, usual):
        return rng.choice(odd).format(separator) if rng.random() < 0.02 else usual

    def number():
        return cell(odd_numbers, f"{rng.normal():.4f}")

    odd_numbers = rng.choice(NUMBERS, 2)
    rows = [[number(), number(), cell(WORDS, f"w{i % 3}"), number()] for i in range(120)]
    for place in rng.integers(20, 121, 3):
        rows.insert(place, ROWS[rng.integers(len(ROWS))])
    end = str(rng.choice(["\n", "\r\n"]))
    return end.join(separator.join(row) for row in [HEADER, *rows]) + end * int(rng.integers(3))


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except InputError as error:
        return str(error)


def as_read(path, conventions):
    if isinstance(table := outcome(read_table, path, conventions), str):
        return table
    columns = [outcome(table.read, name) for name in table.cells]
    return table.cells.to_dict(), table.notes, [repr(pd.Series(x).to_dict()) for x in columns]


@pytest.mark.parametrize("separator", [",", ";", "\t", " "])
def test_a_messy_file_reads_as_it_does_cell_by_cell(separator, tmp_path, monkeypatch):
    rng, path, n_read = np.random.default_rng(0), tmp_path / "table.csv", 0
    for number in range(12):
        path.write_bytes(messy_text(rng, separator).encode())
        conventions = Conventions(separator=separator, keeps_empty_rows=number % 3 == 0)
        found = as_read(path, conventions)
        with monkeypatch.context() as slow:
            slow.setattr(numbers, "plain_numbers", lambda *_: None)
            assert found == as_read(path, conventions)
        n_read += not isinstance(found, str)
    assert n_read


@pytest.mark.parametrize(("separator", "decimal"), [(",", "."), (";", ",")])
def test_a_clean_file_keeps_every_digit_and_is_left_to_pyarrow(
    separator, decimal, tmp_path, monkeypatch
):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(1000, 3)), columns=list("abc"))
    frame.to_csv(tmp_path / "table.csv", sep=separator, decimal=decimal, index=False)
    table = read_table(tmp_path / "table.csv", Conventions())
    monkeypatch.delattr(numbers, "to_numbers")
    assert [table.read(name).tolist() for name in frame] == frame.T.to_numpy().tolist()
    assert table.cells.index.tolist() == list(range(2, 1002))
