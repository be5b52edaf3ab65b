"""Modules of the first release that have moved, which still import from where they were."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

_PUBLIC = ""
"""The package itself, for a module whose public names are all exported there."""

NEW_PATHS = {
    "storage": ".io.storage",
    "inference": _PUBLIC,
    "inference.compaction": ".svi.compaction",
    "certificates": _PUBLIC,
    "certificates.certificate": _PUBLIC,
    "gibbs": _PUBLIC,
    "gibbs.model": _PUBLIC,
    "inference.loss": _PUBLIC,
    "inference.mcmc": _PUBLIC,
    "inference.sampling": _PUBLIC,
    "inference.sampling.stock": _PUBLIC,
    "inference.schedule": _PUBLIC,
    "inference.smc": _PUBLIC,
    "inference.svi": _PUBLIC,
    "inference.variational": _PUBLIC,
    "likelihoods.poisson": ".likelihoods.counts",
    "loading": _PUBLIC,
    "models.portable": _PUBLIC,
}


class ReleasedPaths(MetaPathFinder, Loader):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        package, _, rest = name.partition(".")
        is_moved = package == "ssdl_ppl" and rest in NEW_PATHS
        return ModuleSpec(name, self, is_package=True) if is_moved else None

    def exec_module(self, module: ModuleType) -> None:
        home = import_module("ssdl_ppl" + NEW_PATHS[module.__name__.partition(".")[2]])
        if hasattr(home, "__path__"):
            # A package's own submodules must not be loaded again under the old name.
            vars(module)["__getattr__"] = lambda name: getattr(home, name)
        else:
            sys.modules[module.__name__] = home


def install() -> None:
    # First, because an upgraded checkout may still have the old folders, with only caches in them.
    sys.meta_path.insert(0, ReleasedPaths())
