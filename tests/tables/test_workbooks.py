"""What a workbook holds beyond its text: types, formats, formulas, merges and hidden sheets."""

import zipfile
from datetime import datetime, time, timedelta

import numpy as np
import openpyxl
import pytest
import xlsxwriter
from numpy.testing import assert_allclose, assert_array_equal

from ssdl_ppl._runtime.limits import LIMITS
from ssdl_ppl.tables.conventions import Conventions
from ssdl_ppl.tables.reading import read_table
from ssdl_ppl.tables.training import training_data


def book_of(cells, number_format="General"):
    book = openpyxl.Workbook()
    book.active.append(["x", "z", "y"])
    for i, cell in enumerate(cells):
        book.active.append([cell, i * i + 0.5, i + 0.25])
        if number_format != "General":
            book.active.cell(i + 2, 1).number_format = number_format
    return book


@pytest.fixture
def read(tmp_path):
    def read(book, drop=(), **options):
        if book:
            book.save(tmp_path / "book.xlsx")
        table = read_table(tmp_path / "book.xlsx", Conventions(**options))
        return training_data(table, "y", drop=drop).X

    return read


@pytest.mark.parametrize("options", [{}, {"decimal": ","}])
def test_a_number_keeps_its_value_beside_text_with_another_mark(read, options):
    assert read(book_of([1.101, "0,5", 2.25, 1000]), **options)["x"].tolist() == [
        1.101,
        0.5,
        2.25,
        1000,
    ]


def test_percents_are_as_stored(read):
    book = book_of([0.05, 0.07, "12.5%", 1], "0%")
    book.active["A3"].number_format = "General"
    assert read(book)["x"].tolist() == [0.05, 0.07, 0.125, 1]
    assert read(book_of([5, 7, 9], '0"%"'))["x"].tolist() == [5, 7, 9]


@pytest.mark.parametrize(
    ("cells", "days"),
    [
        ([time(6), time(12, 0, 27), time(18)], [0.25, 0.5003125, 0.75]),
        ([timedelta(hours=h) for h in (6, 36, 48)], [0.25, 1.5, 2]),
    ],
)
def test_times_and_durations_are_days(read, cells, days):
    assert_allclose(read(book_of(cells))["x"], days)


def test_the_last_date(read):
    dates = read(book_of([datetime(2020, 1, 1), datetime(9999, 12, 31), datetime(2021, 1, 1)]))
    assert dates["x"].dt.year.tolist() == [2020, 9999, 2021]


def test_codes_that_a_format_pads(read):
    assert read(book_of([7, 7, 120, 120], "000"))["x"].tolist() == ["007", "007", "120", "120"]


def test_a_formula_without_a_value_is_no_gap(read):
    book = book_of([1, "=B3*2", 3, None, 4], "0.0")
    with pytest.raises(ValueError, match="'x' has a formula without a stored value on row 3"):
        read(book)
    assert list(read(book, drop=["x"])) == ["z"]
    assert read(book_of([1, 2, None, 4], "0.0"))["x"].isna().sum() == 1


def test_the_zeros_that_xlsxwriter_stores_for_formulas_are_no_results(read, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["firm", "y", "told", "untold", "first", "second"])
        for i in range(3):
            sheet.write_row(i + 1, 0, ["ab"[i % 2], i + 0.5])
            sheet.write_formula(i + 1, 2, f"=B{i + 2}-0.5", value=i)
            sheet.write(i + 1, 3, f"=B{i + 2}*2" if i else 1)
        sheet.write_array_formula("E2:F4", "{=B2:C4}")
        sheet.write_row(4, 0, ["Total", "=SUM(B2:B4)"])
    untold = {"untold": 3, "first": 2, "second": 2}
    assert read(None, drop=untold)["told"].tolist() == [0, 1, 2]
    for name, row in untold.items():
        with pytest.raises(ValueError, match=f"'{name}' has a formula without .* on row {row}"):
            read(None, drop=set(untold) - {name})


def rewritten(book, path, *replacements):
    book.save(path.with_suffix(".zip"))
    with zipfile.ZipFile(path.with_suffix(".zip")) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            text = old.read(name).decode()
            for pair in replacements:
                text = text.replace(*pair)
            new.writestr(name, text)


def test_a_computed_zero_is_a_zero(read, tmp_path):
    computed = [("<v></v>", "<v>0</v>"), ("<v />", "<v>0</v>"), ('fullCalcOnLoad="1"', "")]
    rewritten(book_of([1, "=B3*0", 3]), tmp_path / "book.xlsx", *computed)
    assert read(None)["x"].tolist() == [1, 0, 3]


def test_strict_open_xml(read, tmp_path):
    book = book_of([datetime(2020, 1, day) for day in (1, 2, 4)])
    book.iso_dates = True
    strict = [
        (f"schemas.openxmlformats.org/{part}/2006", f"purl.oclc.org/ooxml/{part}")
        for part in ("spreadsheetml", "officeDocument", "drawingml")
    ]
    rewritten(book, tmp_path / "book.xlsx", *strict)
    assert read(None).equals(read(book))


def test_a_sheet_is_refused_at_the_row_that_passes_the_limit(read, monkeypatch):
    book = book_of(range(9))
    book.active["XFD2"] = 1
    assert read(book)["16384"].count() == 1
    monkeypatch.setitem(LIMITS, "cells", 50_000)
    with pytest.raises(ValueError, match=r"Up to the cell XFD5, .* the limit is 50,000 cells"):
        read(book)


def test_merged_cells_all_hold_their_value(read):
    book = book_of([1, None, None, 2, None, 3, None])
    book.active.insert_rows(1)
    book.active["A1"] = "My study"
    for cells in ("A1:C1", "A3:A5", "A6:A7", "A8:B8"):
        book.active.merge_cells(cells)
    X = read(book)
    assert_array_equal(X["x"], [1, 1, 1, 2, 2, 3, np.nan])
    assert X["z"].tolist()[-3:] == [16.5, 3, 36.5]


def test_a_hidden_sheet_is_read_only_by_name(read):
    book = book_of([1, 2, 3])
    shown = book.copy_worksheet(book.active)
    book.active.sheet_state, shown["A2"] = "hidden", 9
    book.active = shown
    assert read(book)["x"].tolist() == [9, 2, 3]
    assert read(book, sheet="Sheet")["x"].tolist() == [1, 2, 3]


def test_an_empty_row_can_be_kept(read, tmp_path):
    book = book_of([1, 2, 3, 4])
    book.active.insert_rows(4)
    assert len(read(book)) == 4
    table = read_table(tmp_path / "book.xlsx", Conventions(keeps_empty_rows=True))
    assert_array_equal(table.read("x"), [1, 2, np.nan, 3, 4])
