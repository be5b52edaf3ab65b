"""Parquet files and folders: their types, their parts and their size."""

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from ssdl_ppl._runtime.limits import LIMITS
from ssdl_ppl.tables.conventions import Conventions
from ssdl_ppl.tables.reading import read_table
from ssdl_ppl.tables.training import training_data


def test_long_ids_beside_a_null_keep_their_digits(tmp_path):
    ids = [2**62 + 1, None, 2**62 + 2, 2**62 + 3]
    cells = pa.table({"id": ids, "x": [1, None, 3, 3], "y": [0.5, 1, 2, 3]})
    pq.write_table(cells, tmp_path / "a.parquet")
    table = read_table(tmp_path / "a.parquet", Conventions())
    assert table.text("id").tolist() == [str(number or "") for number in ids]
    assert_array_equal(table.read("x"), [1, float("nan"), 3, 3])
    assert list(training_data(table, "y").X) == ["x"]


@pytest.mark.parametrize("keys", [["a", "b", None], [2020, 2021, None]])
@pytest.mark.parametrize("writer", ["pandas", "pyarrow"])
def test_a_folder_s_key_is_a_category_and_may_be_null(tmp_path, keys, writer):
    cells = {"x": [1.5, 2.5, 3.5], "key": keys}
    cells = pd.DataFrame(cells).convert_dtypes() if writer == "pandas" else cells
    pq.write_to_dataset(pa.table(cells), tmp_path, ["key"])
    table = read_table(tmp_path, Conventions())
    found = dict(zip(table.read("x"), table.read("key").astype(object).fillna(""), strict=True))
    assert found == {1.5: str(keys[0]), 2.5: str(keys[1]), 3.5: ""}


def test_a_folder_has_the_columns_of_all_its_files(tmp_path):
    pd.DataFrame({"x": [1, 2], "note": None}).to_parquet(tmp_path / "1.parquet")
    pd.DataFrame({"late": [7], "x": [2.5], "note": ["a"]}).to_parquet(tmp_path / "2.parquet")
    table = read_table(tmp_path, Conventions())
    assert [table.text(name).tolist() for name in ("x", "note", "late")] == [
        ["1", "2", "2.5"],
        ["", "", "a"],
        ["", "", "7"],
    ]
    pd.DataFrame({"x": ["many"]}).to_parquet(tmp_path / "3.parquet")
    with pytest.raises(ValueError, match=r"differ in a column's type.* x "):
        read_table(tmp_path, Conventions())


@pytest.mark.parametrize(
    ("cell", "options"),
    [
        ("a" * 10_000, {}),
        ("a" * 10_000, {"use_dictionary": False}),
        ("a" * 10_000, {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}),
        (["a" * 10_000], {}),
        ([0.0] * 1000, {}),
    ],
    ids=["coded text", "plain text", "prefixes", "lists of text", "lists of numbers"],
)
def test_a_file_is_limited_by_its_unpacked_size(tmp_path, monkeypatch, cell, options):
    pq.write_table(pa.table({"x": [cell] * 200}), tmp_path / "a.parquet", **options)
    monkeypatch.setitem(LIMITS, "bytes", 1_000_000)
    with pytest.raises(ValueError, match=r"Unpacked, .* the limit is 1,000,000 bytes"):
        read_table(tmp_path / "a.parquet", Conventions())
