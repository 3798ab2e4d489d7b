"""Measures the installed Python package: the import's time, its speed beside the command line's, and its memory.

Each figure comes from a fresh process. It needs pandas, and pyarrow to write the command line's file.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import oarlock

COLUMNS = 40
OPTIONS = {"epochs": 2, "seed": 1}


def table(rows: int) -> tuple[pd.DataFrame, np.ndarray]:
    random = np.random.default_rng(0)
    columns: dict[str, Any] = {f"amount{at}": random.normal(size=rows) for at in range(COLUMNS - 2)}
    for name in ("kind", "place"):
        columns[name] = pd.Categorical.from_codes(
            random.integers(30, size=rows), [f"k{at}" for at in range(30)]
        )
    labels = columns["amount0"] * columns["amount1"] + random.normal(size=rows) > 0
    return pd.DataFrame(columns, copy=False), labels.astype(int)


def memory(field: str) -> int:
    found = re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    assert found
    return int(found[1]) * 1024


def fit_here(rows: int, as_array: bool) -> dict[str, float]:
    data, labels = table(rows)
    size = data.memory_usage(deep=True).sum()
    if as_array:
        data = np.ascontiguousarray(data.select_dtypes("number"))
        size = data.nbytes
    model = oarlock.Classifier(**OPTIONS)
    # The peak starts afresh, without what building the table and loading the library's code took.
    model.fit(data[:100], labels[:100])
    Path("/proc/self/clear_refs").write_text("5")
    before = memory("VmRSS")
    speed = model.fit(data, labels).history_["summary"]["samples_per_second"]
    return {"speed": speed, "size": float(size), "added": memory("VmHWM") - before}


def output(*command: object) -> Any:
    return json.loads(subprocess.run(list(map(str, command)), check=True, capture_output=True).stdout)


def import_seconds(code: str) -> float:
    return float(
        output(sys.executable, "-c", f"import time; t = time.time(); {code}; print(time.time() - t)")
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--oarlock", help="the binary to compare with [default: the package's own command]")
    parser.add_argument("--child", choices=["frame", "array"], help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        return print(json.dumps(fit_here(arguments.rows, arguments.child == "array")))

    for code in ("import oarlock", "import oarlock; oarlock.load"):
        print(f"{code}: {statistics.median(import_seconds(code) for _ in range(5)):.3f} s")

    child = (sys.executable, __file__, "--rows", arguments.rows, "--child")
    command = [arguments.oarlock] if arguments.oarlock else [sys.executable, "-m", "oarlock"]
    command += ["train", "--json", "--overwrite", *(f"--{name}={value}" for name, value in OPTIONS.items())]
    ours, theirs = [], []
    with tempfile.TemporaryDirectory() as folder:
        frame, labels = table(arguments.rows)
        frame.assign(label=labels).to_parquet(f"{folder}/table.parquet")
        for _ in range(arguments.rounds):
            ours.append(output(*child, "frame"))
            theirs.append(output(*command, "--data", f"{folder}/table.parquet", "--out", f"{folder}/run"))
    speed = statistics.median(each["speed"] for each in ours)
    beside = statistics.median(each["samples_per_second"] for each in theirs)
    print(f"fit: {speed:,.0f} samples/s, {speed / beside:.0%} of the command line's {beside:,.0f}")

    for kind, found in (("frame", ours[0]), ("array", output(*child, "array"))):
        size, added = found["size"], found["added"]
        print(
            f"{kind} of {size / 1e6:.0f} MB: fit adds {added / 1e6:.0f} MB at its peak, {added / size:.2f} copies"
        )


if __name__ == "__main__":
    main()
