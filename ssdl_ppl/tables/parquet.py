"""A Parquet file, or a folder of them, as a `Table`."""

from collections.abc import Iterator
from itertools import accumulate, chain
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset
import pyarrow.parquet

from ssdl_ppl._runtime import limits
from ssdl_ppl.errors import InputError
from ssdl_ppl.tables.cells import Table
from ssdl_ppl.tables.conventions import Conventions

_EXACT = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
"""With a null among them pandas would make these floats, which round a long id."""
_BATCH_ROWS = 100
"""Text of unknown size is measured in batches of this many rows, which bounds the memory."""


def read_parquet(path: Path, conventions: Conventions) -> Table:
    try:
        cells = _frame(path)
    except MemoryError:
        most = limits.LIMITS["bytes"]
        raise InputError(
            f"Unpacked, {path} fills the memory; the limit is {most:,} bytes."
        ) from None
    except pa.ArrowTypeError as error:
        raise InputError(f"The files of {path} differ in a column's type: {error}.") from None
    except (pa.ArrowException, OSError):
        raise InputError(f"{path} is no Parquet file or folder, or is damaged.") from None
    is_unnamed = not any(cells.index.names) or cells.columns.isin(cells.index.names).any()
    cells = cells.reset_index(drop=is_unnamed)
    if cells.empty:
        raise InputError(f"{path} has no rows.")
    cells.index += 1
    return Table(str(path), cells.rename(columns=lambda name: str(name).strip()), conventions)


def _frame(path: Path) -> pd.DataFrame:
    """A folder has the columns of all of its files, and a category for each of its keys."""
    parts = pa.dataset.dataset(path, format="parquet", partitioning="hive")
    stored = [part.physical_schema for part in parts.get_fragments()]
    schema = pa.unify_schemas([parts.schema, *stored], promote_options="permissive")
    limits.check_shape(path, parts.count_rows(), len(schema))
    for sizes in (_declared_sizes, _text_sizes):
        for n_bytes in accumulate(chain.from_iterable(map(sizes, parts.files))):
            limits.check(f"Unpacked, part of {path}", "take a sample of the rows", bytes=n_bytes)
    table = pa.dataset.dataset(path, schema, "parquet", partitioning="hive").to_table()
    keys = set(schema.names).difference(*(own.names for own in stored))
    return table.to_pandas(types_mapper=_EXACT.get).astype(dict.fromkeys(keys, "category"))


def _chunks(file: str) -> Iterator[pa.parquet.ColumnChunkMetaData]:
    metadata = pa.parquet.read_metadata(file)
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        yield from map(group.column, range(group.num_columns))


def _declared_sizes(file: str) -> Iterator[int]:
    widths = {own.path: max(8, own.length) for own in pa.parquet.read_metadata(file).schema}
    for chunk in _chunks(file):
        yield max(chunk.total_uncompressed_size, widths[chunk.path_in_schema] * chunk.num_values)


def _text_sizes(file: str) -> Iterator[int]:
    """A file declares the size of a text once, however many rows repeat it."""
    texts = [chunk for chunk in _chunks(file) if chunk.physical_type == "BYTE_ARRAY"]
    by_prefix = {own.path_in_schema for own in texts if "DELTA_BYTE_ARRAY" in own.encodings}
    by_code = {own.path_in_schema for own in texts if own.has_dictionary_page} - by_prefix
    flat = by_code & set(pa.parquet.read_schema(file).names)
    with pa.parquet.ParquetFile(file, read_dictionary=flat) as reader:
        for batch in reader.iter_batches(columns=flat):
            for column in filter(lambda own: pa.types.is_dictionary(own.type), batch.columns):
                lengths = pc.binary_length(column.dictionary).take(column.indices)
                yield pc.sum(lengths, min_count=0).as_py()
        if others := by_prefix | (by_code - flat):
            yield from (batch.nbytes for batch in reader.iter_batches(_BATCH_ROWS, columns=others))
