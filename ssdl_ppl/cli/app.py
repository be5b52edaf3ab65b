"""The list of commands, and the entry point."""

import io
import sys
import warnings
from typing import Annotated

import typer

from ssdl_ppl._version import __version__
from ssdl_ppl.cli import cache
from ssdl_ppl.cli.commands import (
    certify,
    compare,
    contrast,
    demo,
    explain,
    fit,
    predict,
    select,
    show,
)
from ssdl_ppl.cli.interrupts import exiting_on_interrupt
from ssdl_ppl.cli.terminal import note
from ssdl_ppl.errors import DivergenceError, InputError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _print_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Sparse Bayesian neural networks: predictions, intervals and the inputs that matter."""


app.command()(demo.demo)
app.command()(fit.fit)
app.command()(predict.predict)
app.command()(explain.explain)
app.command()(contrast.contrast)
app.command()(show.show)
app.command()(compare.compare)
app.command()(select.select)
app.command()(certify.certify)


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    if not cache.handle_warning(str(message)):
        note(f"Warning: {message}")


def main() -> None:
    """Run `ssdl`. The cache and the signals are set up before any command imports JAX."""
    cache.use_cache()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    with exiting_on_interrupt(), warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            app()
        except (InputError, DivergenceError, OSError) as error:
            note(f"Error: {error}")
            sys.exit(1 if isinstance(error, DivergenceError) else 2)
