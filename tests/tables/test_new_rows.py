"""New rows are read by the training table's conventions, from a file and from a DataFrame."""

import json
from types import SimpleNamespace

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import FILES

import ssdl_ppl
from ssdl_ppl.cli import files, new_rows
from ssdl_ppl.cli.options import Columns, Reading
from ssdl_ppl.tables.conventions import Conventions
from ssdl_ppl.tables.encoding import Encoding, table_of
from ssdl_ppl.tables.inputs import Inputs


def days(*times):
    return [pd.Timestamp(time).timestamp() / 86_400 for time in times]


def saved(encoding):
    return Encoding.from_record(json.loads(json.dumps(encoding.to_record())))


def text_file(path, cells):
    path.write_text("x\ty\n" + "".join(f"{cell}\t{i}\n" for i, cell in enumerate(cells)))
    return path


def workbook(path, cells, number_format):
    book = openpyxl.Workbook()
    book.active.append(["x", "y"])
    for i, cell in enumerate(cells):
        book.active.append([cell, i])
        book.active.cell(i + 2, 1).number_format = number_format
    book.save(path)
    return path


def model_of(path, **options):
    """What `ssdl fit` saves about its inputs."""
    data = files.training_data(path, Reading(**options), Columns("y"), task="regression")
    inputs = SimpleNamespace(encoding=saved(Inputs.learn(data.X)[0].encoding), is_named=True)
    return SimpleNamespace(inputs_=inputs, provenance_=json.loads(json.dumps(data.description())))


def of_file(model, path, **options):
    X = new_rows.model_inputs(model, new_rows.read_as_trained(model, path, Conventions(**options)))
    return model.inputs_.encoding.codes(table_of(X))[:, 0]


def of_frame(encoding, cells):
    return encoding.codes(table_of(pd.DataFrame({"x": cells})))[:, 0]


@pytest.fixture(params=["files", "frames", "a file, then a frame"])
def codes(request, tmp_path):
    def codes(training, new):
        if request.param == "frames":
            return of_frame(saved(Encoding.of(table_of(pd.DataFrame({"x": training})))), new)
        model = model_of(text_file(tmp_path / "old.tsv", training))
        if request.param == "files":
            return of_file(model, text_file(tmp_path / "new.tsv", new))
        return of_frame(model.inputs_.encoding, new)

    return codes


POINTS, COMMAS, WHOLE = ["0.5", "1200.5"], ["0,5", "1200,5"], ["7", "1200"]
DAY_FIRST, ISO = ["13/01/2005", "02/03/2005"], ["2005-01-13", "2005-03-02"]
ZONED = ["2024-01-05 10:00+02:00", "2024-01-06 10:00+02:00"]
BERLIN = ["2024-01-05 10:00 Europe/Berlin", "2024-07-06 10:00 Europe/Berlin"]


@pytest.mark.parametrize(
    ("training", "new", "expected"),
    [
        (POINTS, ["1,500", "1.250"], [1500, 1.25]),
        (COMMAS, ["1,500", "1.250"], [1.5, 1250]),
        (WHOLE, ["1.251", "2"], [1.251, 2]),
        (WHOLE, ["1,25", "2"], [1.25, 2]),
        (["5%", "7%"], ["6%"], [6]),
        (["1.5 kg", "2.5 kg"], ["3 kg"], [3]),
        (DAY_FIRST, ["01/02/05", "2005-01-02"], days("2005-02-01", "2005-01-02")),
        (ISO, ["14/02/2005"], days("2005-02-14")),
        (ISO, ["2/14/05", "2/15/05", "2/1/05"], days("2005-02-14", "2005-02-15", "2005-02-01")),
        (ZONED, ["2024-01-07 10:00", "2024-01-07 03:00 EST"], days("2024-01-07 08:00") * 2),
        (BERLIN, ["2024-01-07 10:00", "2024-07-07"], days("2024-01-07 09:00", "2024-07-06 22:00")),
        (["a", "b", "a"], ["-", "+"], [np.nan, -1]),
    ],
)
def test_the_training_conventions_hold(codes, training, new, expected):
    assert_allclose(codes(training, new), expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("training", "new", "message"),
    [
        (POINTS, ["1,500", "1,25"], "has '1,25'"),
        (COMMAS, ["1.500", "1.25"], "has '1.25'"),
        (WHOLE, ["1,500", "1,25"], "has '1,500'.* beside '1,25'"),
        (WHOLE, ["1,500", "1.25"], "has '1,500'"),
        (WHOLE, ["1.500", "1.000,5"], "has '1.500'"),
        (POINTS, ["0.5", "5%"], "has '5%'"),
        (["5%", "7%"], ["0.06"], "has '0.06'"),
        (["1.5 kg", "2.5 kg"], ["3 lb", "4 lb"], "has '3 lb'"),
        (["1.5k", "2.5k"], ["950"], "has '950'"),
        (DAY_FIRST, ["01/02/05", "01/13/05"], "has '01/13/05'"),
        (ISO, ["01/02/05", "01/13/05"], "has '01/02/05'.* two ways"),
        (ISO, ["01.02.05", "01.13.05"], "has '01.13.05'"),
        (ISO, ZONED, "had no time zone in training"),
        ([*ZONED, "2024-07-06 10:00+03:00"], ISO, "needs a time zone"),
        (BERLIN, ["2024-10-27 02:30"], "the clocks changed"),
    ],
)
def test_a_cell_that_they_do_not_settle_is_named(codes, training, new, message):
    with pytest.raises(ValueError, match=message):
        codes(training, new)


def test_typed_times_keep_the_training_zone():
    naive = pd.to_datetime(["2024-01-05 10:00", "2024-07-05 10:00"])
    zoned = naive.tz_localize("America/New_York")
    encoding = saved(Encoding.of(table_of(pd.DataFrame({"x": zoned}))))
    for new in (naive, naive.astype(str), zoned.tz_convert("Asia/Tokyo")):
        assert of_frame(encoding, new).tolist() == days("2024-01-05 15:00", "2024-07-05 14:00")


def test_marks_for_gaps_hold_unless_an_option_overrides_them(tmp_path):
    path = text_file(tmp_path / "old.tsv", ["1", "2", "-999"])
    model = model_of(path, missing=["-999"])
    assert_allclose(of_frame(model.inputs_.encoding, [3, -999]), [3, np.nan])
    assert_allclose(of_file(model, path, missing=("1",)), [np.nan, 2, -999])


@pytest.mark.parametrize("training", ["0%", "General"])
@pytest.mark.parametrize("new", ["0.0%", "0.00"])
def test_a_workbook_s_share_is_as_stored_whatever_its_format(tmp_path, training, new):
    model = model_of(workbook(tmp_path / "old.xlsx", [0.05, 0.07], training))
    assert model.inputs_.encoding.columns[0].fill == pytest.approx(0.06)
    assert of_file(model, workbook(tmp_path / "new.xlsx", [0.05, 1], new)).tolist() == [0.05, 1]


def test_a_percent_means_the_same_in_a_workbook_and_in_text(tmp_path):
    book = workbook(tmp_path / "a.xlsx", [0.05, 0.07], "0%")
    text = text_file(tmp_path / "a.tsv", ["5%", "7%"])
    assert of_file(model_of(book), text).tolist() == [0.05, 0.07]
    assert of_file(model_of(text), book).tolist() == [5, 7]
    with pytest.raises(ValueError, match=r"'0\.05' on row 2.* lack the % sign"):
        of_file(model_of(text), workbook(tmp_path / "b.xlsx", [0.05, 0.07], "General"))


def test_a_model_of_format_3_reads_a_workbook_s_percents_as_shown(tmp_path):
    book = workbook(tmp_path / "a.xlsx", [0.05, 0.07], "0%")
    ssdl_ppl.load(FILES / "v3_workbook_regressor.ssdl").save(tmp_path / "again")
    model = ssdl_ppl.load(tmp_path / "again")
    assert of_file(model, book).tolist() == [5, 7]


def test_a_file_from_another_locale_is_read_but_one_stray_cell_settles_nothing(tmp_path):
    model, path = model_of(text_file(tmp_path / "old.tsv", POINTS)), tmp_path / "new.csv"
    path.write_text("x;y\n0,25;1\n1,500;2\n1.200,5;3\n")
    assert_allclose(of_file(model, path), [0.25, 1.5, 1200.5])
    path.write_text("x;y\n1,200;1\n1,500;2\n1,25;3\n")
    with pytest.raises(ValueError, match="has '1,25'"):
        of_file(model, path)
