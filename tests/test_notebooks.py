"""The notebooks: as they are committed, and run again."""

import json
from pathlib import Path

import pytest

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))

pytestmark = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def assert_draws_and_converges(notebook):
    outputs = [output for cell in notebook["cells"] for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    text = "".join("".join(output.get("text", "")) for output in outputs)
    assert "ConvergenceWarning" not in text


def test_it_is_committed_with_its_figures(path):
    notebook = json.loads(text := path.read_text(encoding="utf-8"))
    assert "site-packages" not in text, "a library's warning names a path on the author's machine"
    counts = [cell["execution_count"] for cell in notebook["cells"] if cell["cell_type"] == "code"]
    assert counts == list(range(1, len(counts) + 1))
    assert_draws_and_converges(notebook)


@pytest.mark.slow
def test_it_runs(path, tmp_path):
    import nbclient
    import nbformat

    notebook = nbformat.read(path, as_version=4)
    assert_draws_and_converges(nbclient.execute(notebook, cwd=tmp_path))
