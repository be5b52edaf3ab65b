"""Time and memory, each beside its peer, in fresh processes without a compilation cache.

python benchmarks/speed.py DATA_FOLDER OUT_FOLDER [--only single default rows ...]

The peers need the extra: pip install ".[peers]". Times include compiling but not importing, and
memory is the process's peak, data included. Finished runs are kept in OUT_FOLDER/speed.csv.
"""

import argparse
import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

from results import resumed

SETS = ("yacht", "energy", "concrete", "wine_red", "power", "kin8nm", "friedman", "bai")
COMPARISONS = {
    "single": [("single concrete", "peer autonormal concrete")],
    "default": [
        ("default concrete", "peer nuts concrete"),
        ("default concrete", "peer bde concrete"),
    ],
    "bart": [(f"default {name}", f"peer bart {name}") for name in SETS],
    "rows": [("scale 1000000 20", "scale 100000 20")],
    "inputs": [("scale 2000 5000", "scale 2000 500")],
    "wide": [("wide", None)],
    "predict": [("intervals 1000000", None), ("points sparse", "points mlp")],
    "repeat": [("repeat 20", None)],
}


def in_a_new_process(folder: Path, case: str) -> dict:
    command = [sys.executable, Path(__file__).with_name("speed_cases.py"), folder, *case.split()]
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout
    return json.loads(output.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--only", nargs="+", choices=COMPARISONS, default=list(COMPARISONS))
    options = parser.parse_args()
    pairs = [pair for name in options.only for pair in COMPARISONS[name]]
    jobs = [{"case": case} for case in dict.fromkeys(sum(pairs, ())) if case]
    table = resumed(options.out / "speed.csv", jobs, partial(in_a_new_process, options.folder))
    table = table.set_index("case")
    for case, row in table.iterrows():
        print(f"{case}:", *(f"{name}={value}" for name, value in row.dropna().items()))
    for ours, other in pairs:
        if other:
            time, memory = table.loc[ours, ["seconds", "gb"]] / table.loc[other, ["seconds", "gb"]]
            print(f"{ours} / {other}: time {time:.3f}, memory {memory:.2f}")


if __name__ == "__main__":
    main()
