"""One self-contained HTML page about a fit."""

from ssdl_ppl.cli.report.page import write_report

__all__ = ["write_report"]
