"""The Python examples in the README and the docs. A page's blocks run in order, as one program."""

import inspect
import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
import typer

import ssdl_ppl
from ssdl_ppl.cli.app import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```python" in p.read_text()], ids=lambda p: p.name
)
def test_examples_run_and_print(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    exec("\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)), {})
    assert capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r'(?:\]\(|src=")([^)#"]+)', page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_api_page_has_every_public_name():
    page = (ROOT / "docs" / "api.md").read_text()
    assert [name for name in ssdl_ppl.__all__ if f"`{name}" not in page] == ["__version__"]


def documented_functions():
    """Those that are exported, and the methods of exported classes that the API page names."""
    named = set(re.findall(r"`(\w+)", (ROOT / "docs" / "api.md").read_text()))
    for module in (ssdl_ppl, ssdl_ppl.theory):
        for item in (getattr(module, name) for name in module.__all__):
            if inspect.isfunction(item):
                yield item
            elif inspect.isclass(item) and item is not ssdl_ppl.SparseNUTS:
                yield from (
                    f for n, f in inspect.getmembers(item, inspect.isfunction) if n in named
                )


def test_every_public_function_has_its_result_and_an_example():
    docs = {f: inspect.getdoc(f) or "" for f in documented_functions()}
    assert len(docs) > 60
    assert [f for f, doc in docs.items() if ">>>" not in doc] == []
    gives = [f for f in docs if f.__annotations__["return"] is not None]
    assert [f for f in gives if "Returns\n---" not in docs[f]] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_the_source_files_that_a_page_names_exist(page):
    names = re.findall(r"`(\w[\w/]*/\w+\.pyi?)`", page.read_text())
    assert [n for n in names if not any(ROOT.glob(n)) | any(ROOT.glob(f"ssdl_ppl/**/{n}"))] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_commands_and_options_exist(page):
    commands = typer.main.get_command(app).commands
    for name, rest in re.findall(r"ssdl ([a-z]+)\b([^`\n]*)", page.read_text()):
        offered = {flag for option in commands[name].params for flag in option.opts}
        assert set(re.findall(r"--[a-z-]+", rest)) <= offered
