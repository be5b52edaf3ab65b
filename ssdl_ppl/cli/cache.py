"""The folder where commands keep compiled code, since compiling is much of a small fit."""

import os
import re
from contextlib import suppress
from pathlib import Path

_FOLDER = "JAX_COMPILATION_CACHE_DIR"
_FAULT = re.compile(r"Error (reading|writing) persistent compilation cache entry for '([\w-]*)")


def use_cache() -> None:
    """Set the variables that JAX reads on import, unless the user has set them."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ssdl_ppl"
    os.environ.setdefault(_FOLDER, str(folder))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def handle_warning(warning: str) -> bool:
    """Whether it concerns the cache. JAX never replaces a damaged entry, so this removes it."""
    if (fault := _FAULT.match(warning)) and fault[1] == "reading":
        for entry in Path(os.environ[_FOLDER]).glob(f"{fault[2]}-*-cache"):
            with suppress(OSError):
                entry.unlink()
    return fault is not None
