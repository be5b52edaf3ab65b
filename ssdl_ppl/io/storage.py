"""Arrays and JSON in one file. Opening it runs no code, and writing it loses nothing."""

import io
import json
import os
import shutil
import tempfile
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ssdl_ppl._version import __version__
from ssdl_ppl.errors import InputError
from ssdl_ppl.io.migrations import upgraded

FORMAT_VERSION = 4

type PathLike = str | os.PathLike[str]
type Record = dict[str, Any]
"""JSON values, with NumPy arrays allowed at any depth."""

_HEADER = "ssdl_ppl"
_ARRAY = "__array__"
_LIBRARIES = ("jax", "numpyro", "numpy", "optax")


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
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise InputError(f"Cannot write in the folder {path.parent}: {error.strerror}.") from None


def _is_stream(path: Path) -> bool:
    """A pipe or a device, such as /dev/stdout."""
    return path.exists() and not path.is_file()


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path, whose content goes to `path` only if the block succeeds.

    A link is followed, a file keeps its permissions, and a pipe or device is written to.
    """
    check_writable(path := Path(path))
    name, real_path = f".{uuid.uuid4().hex}{path.suffix}", Path(os.path.realpath(path))
    if _is_stream(path):
        with tempfile.TemporaryDirectory() as folder:
            yield Path(folder, name)
            with Path(folder, name).open("rb") as content, path.open("wb") as stream:
                shutil.copyfileobj(content, stream)
        return
    temporary = real_path.with_name(name)
    try:
        if real_path.exists():
            temporary.touch(0o600)
        yield temporary
        if real_path.exists():
            shutil.copymode(real_path, temporary)
        temporary.replace(real_path)
    finally:
        temporary.unlink(missing_ok=True)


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
    arrays[_HEADER] = np.frombuffer(json.dumps(header, default=set_aside).encode(), np.uint8)
    with replacing(path) as temporary, temporary.open("wb") as file:
        np.savez_compressed(file, **arrays)


def read(path: PathLike) -> tuple[str, Record]:
    """The kind and the record that `write` was given, in the present format."""
    header = read_whole(path)
    return header["kind"], upgraded(header["kind"], header["content"], header["format_version"])


def read_whole(path: PathLike) -> Record:
    """The `format_version`, `kind`, the libraries' `versions` and the `content`."""
    if not Path(path).is_file():
        raise InputError(f"There is no file {path}.")
    with open(path, "rb") as file:
        try:
            header = _header(file)
        except MemoryError:
            raise
        except Exception:  # Damage can raise nearly anything in zipfile, zlib and NumPy's parser.
            message = f"{path} was not saved by ssdl_ppl, or is cut short or damaged."
            raise InputError(message) from None
    if header["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {header['format_version']}, but this ssdl_ppl reads up to "
            f"{FORMAT_VERSION}. Upgrade to version {header['versions']['ssdl_ppl']} or later."
        )
    return header


def _header(file: BinaryIO) -> Record:
    with zipfile.ZipFile(file) as archive:

        def array(name: str) -> np.ndarray:
            # Read to its end, so that its checksum is tested.
            return np.load(io.BytesIO(archive.read(f"{name}.npy")), allow_pickle=False)

        return json.loads(
            array(_HEADER).tobytes(),
            object_hook=lambda item: array(item[_ARRAY]) if _ARRAY in item else item,
        )


def labels_to_record(labels: np.ndarray | None) -> np.ndarray | list[object] | None:
    """An array of Python objects would need pickling, so it is stored as a list."""
    return labels.tolist() if labels is not None and labels.dtype.hasobject else labels


def labels_from_record[Plain: np.ndarray | None](
    record: list[object] | Plain,
) -> np.ndarray | Plain:
    return np.array(record, dtype=object) if isinstance(record, list) else record
