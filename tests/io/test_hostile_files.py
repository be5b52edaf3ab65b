"""Files that `save` did not write are refused in a sentence, before memory is spent on them."""

import io
import json
import tracemalloc
import zipfile

import numpy as np
import pytest
from support import FILES, ssdl

import ssdl_ppl
from ssdl_ppl.errors import InputError
from ssdl_ppl.io import archive, storage

REFERENCE = {"__array__": "a"}


def header(**changes):
    return {"format_version": 3, "kind": "regressor", "versions": {}, "content": {}} | changes


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def declaring(shape, dtype="<f8"):
    fields = {"descr": dtype, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), fields)
    return file.getvalue()


def built(path, header, a=b"", method=zipfile.ZIP_DEFLATED, stated_size=None):
    with zipfile.ZipFile(path, "w", method) as file:
        file.writestr("ssdl_ppl.npy", npy(np.frombuffer(json.dumps(header).encode(), np.uint8)))
        file.writestr("a.npy", a)
        file.getinfo("a.npy").file_size = stated_size or len(a)
    return path


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((10**12,), "<f8"), ((10**6, 10**6), "|b1"), ((10**12, 0), "<f8"), ((10**12,), "|V0")],
)
def test_an_array_may_declare_only_what_it_holds(shape, dtype, tmp_path):
    path = built(tmp_path / "file", header(content={"a": REFERENCE}), declaring(shape, dtype))
    with pytest.raises(InputError, match=r"declares 1,000,000,000,000 values, and the limit"):
        ssdl_ppl.load(path)


def test_a_file_is_measured_before_it_is_unpacked(tmp_path):
    path = built(tmp_path / "file", header(content={"a": REFERENCE}), b"0", stated_size=3 * 10**9)
    status, _, said = ssdl("show", path)
    assert status == 2
    assert "the limit is 1,000,000,000 bytes or 100 times the file's size" in said
    with pytest.raises(InputError, match=r"its header unpacks to .* limit is 20,000,000 bytes"):
        ssdl_ppl.load(built(path, " " * 21_000_000))


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2])
def test_a_file_that_understates_its_size_is_not_unpacked(method, tmp_path):
    content = header(content={"a": REFERENCE})
    path = built(tmp_path / "file", content, npy(np.zeros(10**6)), method, stated_size=200)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="damaged"):
            storage.read(path)
        assert tracemalloc.get_traced_memory()[1] < 10**6
    finally:
        tracemalloc.stop()


def test_an_array_is_not_unpacked_again_for_each_mention(tmp_path):
    path = built(tmp_path / "file", header(content={"a": [REFERENCE] * 2}), npy(np.zeros(9)))
    with pytest.raises(InputError, match="damaged"):
        storage.read(path)


@pytest.mark.parametrize("limit", ["_FREE_BYTES", "_FREE_HEADER_BYTES"])
def test_whatever_is_saved_opens_however_well_it_would_pack(limit, tmp_path, monkeypatch):
    record = {"zeros": np.zeros(10**5), "text": " " * 10**6}
    storage.write(tmp_path / "packed", "thing", record)
    monkeypatch.setattr(archive, limit, 1000)
    with pytest.raises(InputError, match="limit is 1,000 bytes"):
        storage.read(tmp_path / "packed")
    storage.write(tmp_path / "plain", "thing", record)
    np.testing.assert_equal(storage.read(tmp_path / "plain"), ("thing", record))


@pytest.mark.parametrize(
    "given",
    [
        {},
        [],
        None,
        {"format_version": 3},
        header(format_version="3"),
        header(format_version=0),
        header(format_version=99),
        header(format_version=1),
        header(kind=["regressor"]),
        header(versions=None),
        header(content=[]),
        header(),
        header(kind="mcmc"),
        header(content={"settings": 1}),
        header(kind="mcmc", content={"setting": {}}),
    ],
)
def test_a_header_of_the_wrong_form_is_called_damaged(given, tmp_path):
    path = built(tmp_path / "file", given)
    with pytest.raises(InputError, match="damaged"):
        ssdl_ppl.load(path)
    status, out, said = ssdl("show", path)
    assert (status, out, said.count("\n")) == (2, "", 1)


@pytest.mark.parametrize("command", ["predict", "explain"])
def test_parts_that_do_not_fit_together_are_called_damaged(command, tmp_path):
    kind, record = storage.read(FILES / "v3_regressor.ssdl")
    record["x_scaling"]["centre"] = np.zeros(99)
    storage.write(tmp_path / "file", kind, record)
    (tmp_path / "new.csv").write_text("x0,x1\n0.5,1\n")
    status, _, said = ssdl(command, tmp_path / "file", tmp_path / "new.csv")
    assert status == 2
    assert said.endswith("damaged.\n")


@pytest.mark.slow
def test_a_sound_file_is_not_blamed_for_a_fault_of_ours(monkeypatch):
    monkeypatch.setattr("ssdl_ppl.cli.new_rows.read_as_trained", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        ssdl("predict", FILES / "v3_regressor.ssdl", FILES / "expected.json")
