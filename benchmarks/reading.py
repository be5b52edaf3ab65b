"""The time to read a CSV into typed and checked columns, beside that of `pandas.read_csv`.

python benchmarks/reading.py [--rows 1000000] [--columns 21] [--only rounded full mixed]

It writes its own tables into a temporary folder. Ours is all that `ssdl fit --dry-run` does with
the file. Times are CPU seconds of all threads, and the least of the repeats.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from ssdl_ppl.tables.conventions import Conventions
from ssdl_ppl.tables.reading import read_table
from ssdl_ppl.tables.training import training_data


def full(n_rows: int, n_columns: int) -> pd.DataFrame:
    """Normal draws with all their digits."""
    values = np.random.default_rng(0).normal(size=(n_rows, n_columns))
    return pd.DataFrame(values, columns=["y", *(f"x{j}" for j in range(1, n_columns))])


def rounded(n_rows: int, n_columns: int) -> pd.DataFrame:
    """Normal draws to four decimals."""
    return full(n_rows, n_columns).round(4)


def mixed(n_rows: int, n_columns: int) -> pd.DataFrame:
    """A quarter each of the inputs are decimals, counts, decimals with gaps, and labels."""
    table, rng = rounded(n_rows, n_columns), np.random.default_rng(1)
    for name in table.columns[2::4]:
        table[name] = rng.poisson(20, n_rows)
    for name in table.columns[3::4]:
        table[name] = table[name].mask(rng.random(n_rows) < 0.05)
    for name in table.columns[4::4]:
        table[name] = rng.choice(["north", "east", "south", "west"], n_rows)
    return table


TABLES = {table.__name__: table for table in (rounded, full, mixed)}


def ours(path: Path) -> pd.DataFrame:
    return training_data(read_table(path, Conventions()), "y").X


def cpu_seconds(read: Callable[[Path], pd.DataFrame], path: Path) -> float:
    started = time.process_time()
    read(path)
    return time.process_time() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--columns", type=int, default=21)
    parser.add_argument("--only", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    for name in options.only:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / f"{name}.csv"
            table = pa.Table.from_pandas(TABLES[name](options.rows, options.columns))
            pa.csv.write_csv(table, path, pa.csv.WriteOptions(quoting_style="none"))
            times = [
                [cpu_seconds(read, path) for read in (ours, pd.read_csv)]
                for _ in range(options.repeats)
            ]
            own, peer = np.min(times, axis=0)
            print(
                f"{name}, {options.rows:,} x {options.columns:,}, {path.stat().st_size / 1e6:.0f} "
                f"MB: ours {own:.2f} s, pandas {peer:.2f} s, ratio {own / peer:.1f}"
            )


if __name__ == "__main__":
    main()
