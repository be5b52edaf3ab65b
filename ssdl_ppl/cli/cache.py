"""The folder where commands keep compiled code, since compiling is much of a small fit."""

import os
import re
from contextlib import suppress
from pathlib import Path

_FOLDER = "JAX_COMPILATION_CACHE_DIR"
_MOST_BYTES = 250_000_000
"""Dozens of fits of different shapes. JAX lists the whole folder each time that it adds to it."""
_FAULT = re.compile(r"Error (reading|writing) persistent compilation cache entry for '([\w-]*)")


def use_cache() -> None:
    """Set the variables that JAX reads on import, unless the user has set them."""
    if os.path.expanduser("~") == "~":
        # `Path.home` would raise, in ArviZ too. Nothing can be made here, so nothing is cached.
        os.environ["USERPROFILE" if os.name == "nt" else "HOME"] = os.devnull
    if _FOLDER not in os.environ:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ssdl_ppl"
        os.environ[_FOLDER] = str(folder)
        # A folder that the user names may hold the entries of other programs.
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(_MOST_BYTES))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def handle_warning(warning: str) -> bool:
    """Whether it concerns the cache. JAX never replaces a damaged entry, so this removes it."""
    if (fault := _FAULT.match(warning)) and fault[1] == "reading":
        for entry in Path(os.environ[_FOLDER]).glob(f"{fault[2]}-*-cache"):
            with suppress(OSError):
                entry.unlink()
    return fault is not None
