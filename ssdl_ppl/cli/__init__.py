"""The `ssdl` command. Commands import the numerical libraries only once they run."""

from ssdl_ppl.cli.app import main

__all__ = ["main"]
