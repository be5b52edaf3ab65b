"""The notebooks: as they are committed, and run again."""

import json
import re
from pathlib import Path

import pytest

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))

each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def assert_draws_and_converges(notebook):
    outputs = [output for cell in notebook["cells"] for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    # Warnings are not committed, so a notebook that runs chains prints their diagnostics.
    code = "".join("".join(cell["source"]) for cell in notebook["cells"] if "outputs" in cell)
    verdicts = {"Converged"} if re.search(r"fit_mcmc|SparseBNNRegressor\(", code) else set()
    text = "".join("".join(output.get("text", "")) for output in outputs)
    assert set(re.findall("Not converged|Converged", text)) == verdicts


def run_strictly(notebook, folder):
    """With any fit's ConvergenceWarning as an error, whether the notebook would show it or not."""
    import nbclient
    import nbformat

    strict = (
        "import ssdl_ppl, warnings\nwarnings.simplefilter('error', ssdl_ppl.ConvergenceWarning)"
    )
    notebook.cells.insert(0, nbformat.v4.new_code_cell(strict))
    return nbclient.execute(notebook, cwd=folder)


@each_notebook
def test_it_is_committed_with_its_figures(path):
    notebook = json.loads(text := path.read_text(encoding="utf-8"))
    assert "site-packages" not in text, "a library's warning names a path on the author's machine"
    counts = [cell["execution_count"] for cell in notebook["cells"] if cell["cell_type"] == "code"]
    assert counts == list(range(1, len(counts) + 1))
    assert_draws_and_converges(notebook)


@pytest.mark.slow
@pytest.mark.parametrize(
    "path",
    # These three take a minute or more each.
    [
        pytest.param(x, id=x.stem, marks=[pytest.mark.exhaustive] * (x.name[0] in "235"))
        for x in NOTEBOOKS
    ],
)
def test_it_runs(path, tmp_path):
    import nbformat

    assert_draws_and_converges(run_strictly(nbformat.read(path, as_version=4), tmp_path))


@pytest.mark.slow
def test_a_fit_that_has_not_converged_fails_a_notebook(tmp_path):
    from nbclient.exceptions import CellExecutionError
    from nbformat.v4 import new_code_cell, new_notebook

    fit = """
model = ssdl_ppl.SparseBNN(1, (), 1, likelihood_power=0.5)
ssdl_ppl.fit_svi(model, [[0.0], [1.0]], [0.0, 1.0], n_steps=20, n_starts=1)
"""
    with pytest.raises(CellExecutionError, match="cannot have settled"):
        run_strictly(new_notebook(cells=[new_code_cell(fit)]), tmp_path)
