"""Measures what ten times the keys cost `oarlock train --table-memory`, and prints a Markdown table.

Each figure is a whole run on generated Criteo text: reading, training, and saving the table.
First run: cargo build --release -p oarlock
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

INTEGERS, SLOTS = 13, 26
# Which of the ids that a slot has had so far comes back, for a number that is uniform from 0 to 1.
RETURNS: dict[str, Callable[[int, float], int] | None] = {
    "once": None,
    "skewed": lambda known, uniform: int((known + 1) ** uniform) - 1,
    "even": lambda known, uniform: int(known * uniform),
}


class Run(NamedTuple):
    seconds: float
    megabytes: float
    keys: int


def write_log(path: Path, mix: str, keys: int) -> None:
    """A log of `keys` distinct keys. Where keys return, every other cell holds one that came before."""
    rng, returning, per_slot = random.Random(0), RETURNS[mix], keys // SLOTS
    with path.open("w") as file:
        for row in range(per_slot * (2 if returning else 1)):
            ids = [row // 2 if returning else row] * SLOTS
            if returning:
                for slot in range(1 - row % 2, SLOTS, 2):
                    ids[slot] = returning(row // 2, rng.random())
            cells = [str(int(rng.random() < 0.26)), *map(str, rng.randbytes(INTEGERS))]
            cells += [f"{(id * 0x9E3779B1 + slot * 0x85EBCA6B) % 2**32:08x}" for slot, id in enumerate(ids)]
            file.write("\t".join(cells) + "\n")


def train(binary: Path, log: Path, memory: str) -> Run:
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as messages:
        command = [str(binary), "train", "--data", str(log), "--model", "ctr", "--out", f"{folder}/run"]
        command += ["--json"] + ([] if memory == "none" else ["--table-memory", memory])
        with tempfile.TemporaryFile("w+") as summary:
            child = subprocess.Popen(command, stdout=summary, stderr=messages)
            _, status, usage = os.wait4(child.pid, 0)
            child.returncode = os.waitstatus_to_exitcode(status)
            if child.returncode:
                messages.seek(0)
                raise SystemExit(messages.read())
            summary.seek(0)
            keys = json.load(summary)["table"]["keys"]
    return Run(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6, keys)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--keys", type=int, default=600_000, help="of the smaller log")
    parser.add_argument("--memory", nargs="+", default=["16MiB"], help="budgets, or none")
    parser.add_argument("--mixes", nargs="+", choices=RETURNS, default=list(RETURNS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--logs", type=Path, help="a folder that keeps the logs for the next time")
    options = parser.parse_args()

    print("| Mix | Budget | Keys | Processor time, s | Ratio | Peak memory, MB |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for mix in options.mixes:
            logs = []
            for keys in [options.keys, 10 * options.keys]:
                logs.append(Path(options.logs or scratch, f"{mix}-{keys}.txt"))
                if not logs[-1].exists():
                    write_log(logs[-1].with_suffix(".part"), mix, keys)
                    logs[-1].with_suffix(".part").rename(logs[-1])
            for memory in options.memory:
                rounds = [[train(options.binary, log, memory) for log in logs] for _ in range(options.rounds)]
                small, large = (statistics.median(runs[size].seconds for runs in rounds) for size in (0, 1))
                first, second = rounds[0]
                print(
                    f"| {mix} | {memory} | {first.keys:,} and {second.keys:,} | {small:.2f} and {large:.2f} "
                    f"| {large / small:.1f} | {first.megabytes:.0f} and {second.megabytes:.0f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
