"""Named arrays as the bytes of a zip archive, which is measured before any of it is unpacked."""

import io
import math
import zipfile
from collections.abc import Mapping
from typing import BinaryIO

import numpy as np

from ssdl_ppl.errors import InputError

HEADER = "ssdl_ppl"
"""The array that holds the JSON."""

_MOST_INFLATION = 100
"""A fit's numbers pack to no less than a tenth of their size, and zeros to a thousandth."""
_FREE_BYTES = 1_000_000_000
"""Up to this size, content may inflate by any factor."""
_FREE_HEADER_BYTES = 20_000_000
"""The same for the JSON, which takes some twenty times its size once it is parsed."""


def packed(arrays: Mapping[str, np.ndarray]) -> bytes:
    """Compressed, unless it would shrink so far that `Archive` refused it."""
    np.savez_compressed(file := io.BytesIO(), **arrays)  # type: ignore[arg-type]
    try:
        Archive(file)
    except InputError:
        np.savez(file := io.BytesIO(), **arrays)  # type: ignore[arg-type]
    return file.getvalue()


class Archive:
    def __init__(self, file: BinaryIO) -> None:
        allowed, self._zip = _MOST_INFLATION * file.seek(0, io.SEEK_END), zipfile.ZipFile(file)
        self._unread = {entry.filename: entry for entry in self._zip.infolist()}
        for part, size, free in (
            ("it", sum(entry.file_size for entry in self._unread.values()), _FREE_BYTES),
            ("its header", self._unread[f"{HEADER}.npy"].file_size, _FREE_HEADER_BYTES),
        ):
            if size > max(free, allowed):
                raise InputError(
                    f"{part} unpacks to {size:,} bytes, and the limit is {free:,} bytes or "
                    f"{_MOST_INFLATION} times the file's size."
                )

    def take(self, name: str) -> np.ndarray:
        """Each array is given once, so that the measured size bounds the memory."""
        entry = self._unread.pop(f"{name}.npy")
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise zipfile.BadZipFile("zipfile inflates other kinds without a bound.")
        with self._zip.open(entry) as stream:
            # To its end, which tests its checksum, and no further.
            content = io.BytesIO(stream.read(entry.file_size))
        is_short = np.lib.format.read_magic(content) == (1, 0)
        read = (
            np.lib.format.read_array_header_1_0 if is_short else np.lib.format.read_array_header_2_0
        )
        shape, _, dtype = read(content)
        # An empty array has no bytes, but its other axes may still be looped over.
        count = math.prod(filter(None, shape))
        limit = (entry.file_size if all(shape) else _FREE_BYTES) // max(dtype.itemsize, 1)
        if count > limit:
            raise InputError(
                f"an array declares {count:,} values, and the limit for its size in the file is "
                f"{limit:,}."
            )
        content.seek(0)
        return np.load(content, allow_pickle=False)
