"""The files from which an interrupted `run_study` resumes."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ssdl_ppl._runtime.fingerprints import Fingerprint, digest_of
from ssdl_ppl._runtime.types import Record
from ssdl_ppl._version import __version__
from ssdl_ppl.errors import InputError
from ssdl_ppl.io import storage

KIND = "study"


def prepared(folder: storage.PathLike) -> Path:
    try:
        (folder := Path(folder)).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {folder}: {error.strerror}.") from None
    storage.check_writable(folder / "row")
    return folder


@dataclass(frozen=True)
class Entry:
    """The place of one result, which is reused only while all that decides it is unchanged."""

    path: Path
    code: object
    """The model and the method."""
    parts: dict[str, str]
    """Their fingerprint before anything ran."""

    @classmethod
    def of(
        cls, folder: Path, labels: tuple[object, ...], key: str, code: object, parts: dict[str, str]
    ) -> "Entry":
        """`key` is a digest of the rest, such as the data."""
        name = "_".join(re.sub(r"[^A-Za-z0-9.=-]+", "-", str(label))[:40] for label in labels)
        digest = digest_of((__version__, labels, key))
        return cls(folder / f"{name.lstrip('.-')}_{digest}.ssdl", code, parts)

    def read(self) -> Record | None:
        try:
            kind, record = storage.read(self.path)
        except InputError:  # What is missing or damaged is computed again.
            return None
        is_current = (
            kind == KIND and "has_fit" in record and record["parts"].items() <= self.parts.items()
        )
        if not is_current or (record["has_fit"] and not self._fit_path.exists()):
            return None
        return record["result"] | {"fit": self._fit_path if record["has_fit"] else None}

    @property
    def _fit_path(self) -> Path:
        return self.path.parent / "fits" / self.path.name

    def write(self, result: Record) -> Record:
        """Returns the result with the path of its `fit` in the place of that."""
        result, path = dict(result), None
        if (fit := result.pop("fit")) is not None:
            with suppress(InputError):  # A fit with the user's own activation cannot be saved.
                self._fit_path.parent.mkdir(exist_ok=True)
                fit.save(self._fit_path)
                path = self._fit_path
        # A variable that running has changed, such as a log or a cache, is not a setting.
        settings = dict(self.parts.items() & Fingerprint(self.code).parts.items())
        storage.write(self.path, KIND, {"parts": settings, "result": result, "has_fit": bool(path)})
        return result | {"fit": path or fit}
