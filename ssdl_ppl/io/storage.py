"""Arrays and JSON in one file. Opening it runs no code, and writing it loses nothing."""

import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path

import numpy as np

from ssdl_ppl._runtime.cancellation import unfinished
from ssdl_ppl._runtime.types import Record
from ssdl_ppl._version import __version__
from ssdl_ppl.errors import InputError
from ssdl_ppl.io.archive import HEADER, Archive, packed
from ssdl_ppl.io.migrations import upgraded

FORMAT_VERSION = 5

type PathLike = str | os.PathLike[str]

_ARRAY = "__array__"
_LIBRARIES = ("jax", "numpyro", "numpy", "optax")
_HEADER_TYPES = {"format_version": int, "kind": str, "versions": dict, "content": dict}


def check_writable(path: PathLike) -> None:
    """Refuse a path that could not be written, before any work is spent on its content."""
    path = Path(path)
    if path.is_dir():
        raise InputError(f"Cannot write {path}: it is a folder.")
    if _is_stream(path):
        return
    path = Path(os.path.realpath(path)) if path.is_symlink() else path
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: the folder {path.parent} does not exist.")
    if path.exists() and not os.access(path, os.W_OK):
        raise InputError(f"Cannot write {path}: it is read-only.")
    try:
        # On Windows, `tempfile` would try name after name in a folder that denies access.
        with _hidden_beside(path) as probe:
            probe.touch(0o600)
    except OSError as error:
        raise InputError(f"Cannot write in the folder {path.parent}: {error.strerror}.") from None


def _is_stream(path: Path) -> bool:
    """A pipe or a device, such as /dev/stdout."""
    return path.exists() and not path.is_file()


@contextmanager
def _hidden_beside(path: Path) -> Iterator[Path]:
    unfinished.add(hidden := path.with_name(f".{uuid.uuid4().hex}{path.suffix}"))
    try:
        yield hidden
    finally:
        with suppress(OSError):
            hidden.unlink()
        unfinished.remove(hidden)


def _create(path: Path, content: bytes, mode: int) -> None:
    """On Linux the file has no name until it is whole, so a process that is killed leaves none."""
    try:
        with open(os.open(path.parent, os.O_TMPFILE | os.O_WRONLY, mode), "wb") as file:
            file.write(content)
            file.flush()
            # Only with a `src_dir_fd`, which is otherwise ignored, is the link in /proc followed.
            os.link(f"/proc/self/fd/{file.fileno()}", path, src_dir_fd=file.fileno())
    except (AttributeError, OSError):
        path.touch(mode)
        path.write_bytes(content)


@contextmanager
def replacing(path: PathLike, content: bytes = b"") -> Iterator[Path]:
    """Yield a temporary file of this content, which goes to `path` only if the block succeeds.

    A link is followed, a file keeps its permissions, and a pipe or device is written to.
    """
    check_writable(path := Path(path))
    is_stream = _is_stream(path)
    place = Path(tempfile.gettempdir(), path.name) if is_stream else Path(os.path.realpath(path))
    with _hidden_beside(place.with_name(path.name)) as temporary:
        _create(temporary, content, 0o600 if path.exists() else 0o666)
        yield temporary
        if is_stream:
            with temporary.open("rb") as file, path.open("wb") as stream:
                shutil.copyfileobj(file, stream)
            return
        if place.exists():
            shutil.copymode(place, temporary)
        temporary.replace(place)


def write(path: PathLike, kind: str, record: Record) -> None:
    arrays: Record = {}

    def set_aside(value: object) -> object:
        if isinstance(value, np.generic):
            return value.item()
        if not hasattr(value, "__array__") or np.asarray(value).dtype.hasobject:
            raise InputError(
                f"Cannot save {value!r}: only numbers, text and arrays of them can be."
            )
        arrays[name := f"array_{len(arrays)}"] = np.asarray(value)
        return {_ARRAY: name}

    versions = {"ssdl_ppl": __version__} | {name: metadata.version(name) for name in _LIBRARIES}
    header = {
        "format_version": FORMAT_VERSION,
        "kind": kind,
        "versions": versions,
        "content": record,
    }
    arrays[HEADER] = np.frombuffer(json.dumps(header, default=set_aside).encode(), np.uint8)
    with replacing(path, packed(arrays)):
        pass


def read(path: PathLike) -> tuple[str, Record]:
    """The kind and the record that `write` was given, in the present format."""
    header = read_whole(path)
    with naming_damage(path):
        return upgraded(header["kind"], header["content"], header["format_version"])


def read_whole(path: PathLike) -> Record:
    """The `format_version`, `kind`, the libraries' `versions` and the `content`."""
    if not Path(path).is_file():
        raise InputError(f"There is no file {path}.")
    with open(path, "rb") as file, naming_damage(path):
        try:
            archive = Archive(file)
            header = json.loads(
                archive.take(HEADER).tobytes(),
                object_hook=lambda item: archive.take(item[_ARRAY]) if _ARRAY in item else item,
            )
        except InputError as error:
            raise InputError(f"Cannot open {path}: {error}") from None
        if header["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {header['format_version']}, but this ssdl_ppl reads up "
                f"to {FORMAT_VERSION}. Upgrade to version {header['versions']['ssdl_ppl']} or "
                "later."
            )
        types = {name: type(header[name]) for name in _HEADER_TYPES}
        if types != _HEADER_TYPES or header["format_version"] < 1:
            raise ValueError("The header has the wrong form.")
    return header


@contextmanager
def naming_damage(path: PathLike) -> Iterator[None]:
    """Around code that unpacks a file or builds from it, where damage can raise anything."""
    try:
        yield
    except InputError:
        raise
    except MemoryError:
        raise InputError(f"Cannot open {path}: it needs more memory than is free.") from None
    except Exception as error:
        raise InputError(
            f"{path} was not saved by ssdl_ppl, or is cut short or damaged."
        ) from error


def labels_to_record(labels: np.ndarray | None) -> np.ndarray | list[object] | None:
    """An array of Python objects would need pickling, so it is stored as a list."""
    return labels.tolist() if labels is not None and labels.dtype.hasobject else labels


def labels_from_record[Plain: np.ndarray | None](
    record: list[object] | Plain,
) -> np.ndarray | Plain:
    return np.array(record, dtype=object) if isinstance(record, list) else record
