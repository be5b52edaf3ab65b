"""Users' text is shown, and never obeyed or lost."""

import base64
import contextlib
import csv
import io
import os
import pty
from pathlib import Path
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import pandas as pd
import pytest
from support import ssdl

from ssdl_ppl.cli.report.images import data_uri
from ssdl_ppl.cli.result_table import write_table
from ssdl_ppl.explain.figures import plot_effect

ODD, SHOWN = "a\x00\x1b[2J\x9b\uffff", r"a\x00\x1b[2J\x9b\uffff"


def piped(table):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        write_table(table, None)
    return out.getvalue()


@pytest.mark.parametrize("is_named", [False, True])
def test_a_terminal_gets_escapes_and_a_pipe_the_text(is_named):
    table, (screen, device) = pd.DataFrame({ODD: [ODD]}), pty.openpty()
    with open(device, "w") as terminal, contextlib.redirect_stdout(terminal):
        write_table(table, Path(os.ttyname(device)) if is_named else None)
        print("end", flush=True)
        seen = b""
        while b"end" not in seen:
            seen += os.read(screen, 999)
    os.close(screen)
    assert seen.decode().split() == [SHOWN, SHOWN, "end"]
    assert piped(table) == f"{ODD}\n{ODD}\n"


@pytest.mark.parametrize(
    ("cell", "written"),
    [
        *[(cell, cell) for cell in ("a\r=1+1", "a\n=1+1", "a\r\n=1+1", "-1.5", "-", "a=1")],
        *[(cell, f"'{cell}") for cell in ("=1+1", "\r=1+1", "\t@A1", " +A1", "-1\r=A1", "=\nA1")],
    ],
)
def test_a_cell_stays_in_its_row_and_is_no_formula(cell, written, tmp_path):
    for table, rows in (
        (pd.DataFrame({"kept": [cell], "mean": [-0.1]}), [["kept", "mean"], [written, "-0.1"]]),
        (pd.DataFrame({cell: [2]}), [[written], ["2"]]),
    ):
        write_table(table, tmp_path / "out.csv")
        for text in (piped(table), (tmp_path / "out.csv").read_bytes().decode()):
            assert list(csv.reader(io.StringIO(text, newline=""))) == rows


@pytest.mark.parametrize("cell", ["\x1b", "\uffff"])
def test_a_workbook_that_would_not_open_is_not_written(cell, tmp_path):
    with pytest.raises(ValueError, match="cannot hold control characters"):
        write_table(pd.DataFrame({"kept": [cell]}), tmp_path / "out.xlsx")
    assert not list(tmp_path.iterdir())


def test_a_figure_shows_the_escapes_and_is_well_formed():
    table = pd.DataFrame({"value": [ODD], "mean": 1.0, "lower": 0.0, "upper": 2.0, "count": 9})
    table.attrs["notes"] = [ODD]
    with plt.rc_context({"svg.fonttype": "none"}):
        image = base64.b64decode(data_uri(plot_effect(table, ODD, ODD, None)).partition(",")[2])
    assert list(ElementTree.fromstring(image).itertext()).count(SHOWN) == 4


@pytest.mark.parametrize("arguments", [["show"], ["show", "model"], ["show", "model", "--"], []])
@pytest.mark.parametrize("odd", ["\x1b[2J", "--\x1b[2J"])
def test_an_error_that_quotes_an_argument_has_no_escape(arguments, odd):
    status, out, said = ssdl(*arguments, odd)
    assert status == 2
    assert "\x1b[2J" not in out + said
