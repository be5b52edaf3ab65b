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
    for n_bytes in accumulate(chain.from_iterable(map(_sizes, parts.files))):
        limits.check(f"Unpacked, part of {path}", "take a sample of the rows", bytes=n_bytes)
    table = pa.dataset.dataset(path, schema, "parquet", partitioning="hive").to_table()
    keys = set(schema.names).difference(*(own.names for own in stored))
    return table.to_pandas(types_mapper=_EXACT.get).astype(dict.fromkeys(keys, "category"))


def _sizes(file: str) -> Iterator[int]:
    """The bytes that a file's parts will take. A text that it stores once counts for each row."""
    metadata, texts = pa.parquet.read_metadata(file), set()
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        for j, chunk in enumerate(map(group.column, range(group.num_columns))):
            width = max(8, metadata.schema.column(j).length)
            yield max(chunk.total_uncompressed_size, width * chunk.num_values)
            if chunk.physical_type == "BYTE_ARRAY" and chunk.has_dictionary_page:
                texts.add(chunk.path_in_schema)
    with pa.parquet.ParquetFile(file, read_dictionary=texts) as coded:
        for batch in coded.iter_batches(columns=texts & set(coded.schema_arrow.names)):
            for column in batch.columns:
                if pa.types.is_dictionary(column.type):
                    lengths = pc.binary_length(column.dictionary).take(column.indices)
                    yield pc.sum(lengths, min_count=0).as_py()
