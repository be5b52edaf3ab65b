"""The README and the docs. A page's Python blocks run in order, as one program."""

import inspect
import pkgutil
import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
import typer

import ssdl_ppl
from ssdl_ppl.cli.app import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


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


def test_the_readme_links_every_page():
    readme = (ROOT / "README.md").read_text()
    paths = [
        page.relative_to(ROOT).as_posix() for page in [*PAGES, *ROOT.glob("notebooks/*.ipynb")]
    ]
    assert [path for path in paths if f"({path})" not in readme] == ["README.md", "docs/index.md"]


def test_the_citation_has_this_version():
    assert f"\nversion: {ssdl_ppl.__version__}\n" in (ROOT / "CITATION.cff").read_text()


def api_reference():
    """Each function and class on its pages, with the names of the members that are shown."""
    shown = {}
    for page in (ROOT / "docs" / "api").glob("*.rst"):
        module = re.search(r"currentmodule:: (\S+)", text := page.read_text())[1]
        entry = r"auto(?:class|function|exception):: ([\w.]+)\S*(?:\s+:members: (\w+(?:,\s+\w+)*))?"
        for name, members in re.findall(entry, text):
            item = pkgutil.resolve_name(name if "." in name else f"{module}.{name}")
            shown[item] = re.findall(r"\w+", members)
    return shown


def test_the_api_reference_has_every_public_name():
    modules = ssdl_ppl, ssdl_ppl.distributions, ssdl_ppl.likelihoods, ssdl_ppl.theory
    public = [getattr(module, name) for module in modules for name in module.__all__]
    assert set(public) - set(api_reference()) == {*modules[1:], ssdl_ppl.__version__}


def test_the_api_reference_has_every_method_with_an_example():
    shown = api_reference()
    missing = [
        f"{item.__name__}.{name}"
        for item in shown
        for name, method in inspect.getmembers(item, inspect.isroutine)
        if ">>>" in (method.__doc__ or "") and method.__module__.startswith("ssdl_ppl")
        if not any(name in shown.get(own, ()) for own in getattr(item, "__mro__", [item]))
    ]
    assert missing == []


def documented_functions():
    """Those in the API reference, but for the methods that a user's likelihood may define."""
    for item, members in api_reference().items():
        if inspect.isfunction(item):
            yield item
        elif item is not ssdl_ppl.likelihoods.Likelihood:
            yield from filter(inspect.isroutine, (getattr(item, name) for name in members))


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
