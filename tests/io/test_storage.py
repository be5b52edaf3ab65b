import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
from support import FILES

import ssdl_ppl
from ssdl_ppl.errors import InputError
from ssdl_ppl.io import storage
from ssdl_ppl.models import records

EXPECTED = json.loads((FILES / "expected.json").read_text())


def test_nested_arrays_and_text_survive(tmp_path):
    record = {"a": [np.arange(3), {"名前 <b>": np.eye(2, dtype=np.float32)}], "b": np.int64(4)}
    storage.write(tmp_path / "file", "thing", record)
    kind, again = storage.read(tmp_path / "file")
    assert kind == "thing"
    np.testing.assert_equal(again, record)
    assert again["a"][1]["名前 <b>"].dtype == np.float32


def test_writing_follows_a_link_and_keeps_the_mode(tmp_path):
    (tmp_path / "file").touch(0o600)
    (tmp_path / "link").symlink_to("file")
    storage.write(tmp_path / "link", "thing", {})
    assert (tmp_path / "link").is_symlink()
    assert storage.read(tmp_path / "file") == ("thing", {})
    assert (tmp_path / "file").stat().st_mode & 0o777 == 0o600


def test_a_named_pipe_is_written_to(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    end = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    with storage.replacing(tmp_path / "pipe") as temporary:
        temporary.write_text("whole")
    assert (os.read(end, 99), (tmp_path / "pipe").is_fifo()) == (b"whole", True)
    os.close(end)


def test_damage_to_any_byte_is_named_or_harmless(tmp_path):
    record = {"a": np.random.default_rng(0).integers(256, size=6000, dtype=np.uint8)}
    storage.write(path := tmp_path / "file", "thing", record)
    whole = path.read_bytes()
    for place in (*range(300), *range(len(whole) - 500, len(whole))):
        for bit in (1, 32):
            path.write_bytes(whole[:place] + bytes([whole[place] ^ bit]) + whole[place + 1 :])
            with contextlib.suppress(InputError):
                np.testing.assert_equal(storage.read(path), ("thing", record))


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(ValueError, match="Cannot save"):
        storage.write(tmp_path / "file", "thing", {"code": print})
    with pytest.raises(KeyboardInterrupt), storage.replacing(tmp_path / "file") as temporary:  # noqa: PT012
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has files with no name.")
def test_a_process_that_is_killed_halfway_through_a_save_leaves_only_the_old_file(tmp_path):
    """The system kills it as the file passes 1,000 bytes. Like SIGTERM, that unwinds nothing."""
    program = """
import resource, signal, numpy as np
from ssdl_ppl.io.storage import write
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
write("file", "thing", {"a": np.arange(9999)})
"""
    (tmp_path / "file").write_text("old")
    status = subprocess.run([sys.executable, "-Bc", program], cwd=tmp_path).returncode
    assert status == -signal.SIGXFSZ
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_a_system_with_no_unnamed_files_saves_the_same(tmp_path, monkeypatch):
    storage.write(tmp_path / "first", "thing", {"a": 1})
    monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    storage.write(tmp_path / "second", "thing", {"a": 1})
    (tmp_path / "usual").touch()
    assert storage.read(tmp_path / "second") == ("thing", {"a": 1})
    assert len({path.stat().st_mode for path in tmp_path.iterdir()}) == 1


def test_a_folder_that_denies_access_is_tried_once(tmp_path, monkeypatch):
    denied = mock.Mock(side_effect=PermissionError(13, "Permission denied"))
    with monkeypatch.context() as patch:
        patch.setattr(os, "open", denied)
        with pytest.raises(InputError, match=r"Cannot write in the folder .*: Permission denied"):
            storage.check_writable(tmp_path / "file")
    assert denied.call_count == 1


def test_unreadable_files_get_a_clear_message(tmp_path, monkeypatch):
    path = tmp_path / "file.npz"
    with pytest.raises(ValueError, match="There is no file"):
        ssdl_ppl.load(path)
    storage.write(path, "checkpoint", {"a": np.arange(1000)})
    with pytest.raises(ValueError, match="holds a checkpoint"):
        ssdl_ppl.load(path)
    for content in (path.read_bytes()[:-40], b"", b"a,b\n1,2\n"):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not saved by ssdl_ppl, or is cut short"):
            ssdl_ppl.load(path)
    np.savez(path, a=np.arange(3))
    with pytest.raises(ValueError, match="not saved by ssdl_ppl"):
        ssdl_ppl.load(path)
    with monkeypatch.context() as patch:
        patch.setattr(storage, "FORMAT_VERSION", 99)
        storage.write(path, "regressor", {})
    with pytest.raises(ValueError, match=r"format version 99.*Upgrade"):
        ssdl_ppl.load(path)


@pytest.mark.parametrize("name", EXPECTED)
def test_files_of_every_format_version_still_open(name):
    """Each was fitted to 2 x0 + noise or its sign; `expected.json` has what it said then.

    From format 2, x0 has gaps and x1 is a category.
    """
    expected, opened = EXPECTED[name], ssdl_ppl.load(FILES / f"{name}.ssdl")
    methods = ("predict_interval", "predict_proba", "decision_function")
    if offered := [getattr(opened, name) for name in methods if hasattr(opened, name)]:
        found = offered[0](np.eye(2)).ravel()
    else:
        summary = [getattr(opened, name, 0) for name in ("elbo", "kl", "log_evidence")]
        found = [*opened.inclusion_probability, *summary]
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-9)


@pytest.mark.filterwarnings("ignore::ssdl_ppl.TemperingWarning")
def test_an_estimator_from_before_the_gates_still_explains_itself():
    opened = ssdl_ppl.load(FILES / "v2_default_regressor.ssdl")
    assert opened.summary().index[0] == opened.select_features()[0] == "x0"
    assert ("x0",) in opened.credible_sets()["columns"].tolist()
    np.testing.assert_allclose(
        opened.to_sparse().predict(np.eye(2)), opened.predict(np.eye(2)), atol=0.2
    )
    assert opened.to_arviz(np.eye(2), [0, 1], n_draws=9)["posterior"]["f"].shape == (1, 9, 2)
    assert opened.to_sparse(0, n_weights=9).n_weights <= 9


@pytest.mark.parametrize("name", ["v2_default_regressor", "v2_default_classifier"])
def test_a_mixture_of_refined_members_opens_whole(name, tmp_path):
    expected = json.loads((FILES / "expected_members.json").read_text())[name]
    ssdl_ppl.load(FILES / f"{name}.ssdl").save(tmp_path / "again")
    opened = ssdl_ppl.load(tmp_path / "again")
    saved = storage.read_whole(FILES / f"{name}.ssdl")["content"]["posteriors"]
    for member, (kind, record) in zip(opened.posteriors_, saved, strict=True):
        np.testing.assert_equal((member.start or member).params, record["params"])
        if kind == "refined":
            draws, n_active = member.chains()[0], member.model.n_active
            values = draws["slab"][draws["mask"] == 1].reshape(-1, n_active)
            np.testing.assert_equal(values, record["draws"]["values"])
    found = {
        "inclusion": opened.feature_inclusion_,
        "weights": opened.fitted_.mixture.weights,
        "n_active": [member.model.n_active for member in opened.posteriors_],
        "elbo": [member.elbo for member in opened.posteriors_],
    }
    for key, values in expected.items():
        np.testing.assert_allclose(found[key], values, rtol=1e-6)


@pytest.mark.filterwarnings("ignore::ssdl_ppl.ConvergenceWarning")
def test_a_released_checkpoint_still_belongs_to_its_fit(tmp_path):
    X, path = np.linspace(-1, 1, 16).reshape(8, 2), shutil.copy(FILES / "v2.checkpoint", tmp_path)
    model = ssdl_ppl.SparseBNN(2, (), 2, likelihood_power=0.5)
    resumed = ssdl_ppl.fit_svi(model, X, X[:, 0], n_steps=100, n_starts=1, checkpoint=path)
    np.testing.assert_allclose(resumed.params["slab_loc"], [0.6851054, 0.3888391, -0.0385257], 1e-5)


@pytest.mark.parametrize("name", ["fit_svi", "SparseBNNRegressor", "LaterSlab"])
def test_a_file_can_build_only_the_parts_of_a_model(name):
    with pytest.raises(ValueError, match=f"holds a {name}, which this ssdl_ppl lacks"):
        records.decode({"class": name, "fields": {}})
