"""Times `oarlock train --steps 0` on generated Criteo text, and prints Markdown tables.

That is the whole process: start-up, guessing the format, and the pass that parses and checks every line.
The second table compares the processor time of several ranks with that of one, also for `--steps 1`,
for which every rank needs the rows themselves.
First run: cargo build --release -p oarlock --features gloo
"""

import argparse
import gzip
import math
import os
import random
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from compare import RELEASE

DISTINCT_LINES = 100_000
RANKS = 4
# Roughly those of the Kaggle data: the share of missing cells, and a typical value or the number of ids.
INTEGERS = [(0.45, 2), (0, 5), (0.21, 7), (0.22, 4), (0.03, 2500), (0.22, 30), (0.04, 3)]
INTEGERS += [(0, 7), (0.04, 40), (0.45, 1), (0.04, 2), (0.77, 1), (0.22, 4)]
IDS = [(0, 1460), (0, 583), (0.03, 10**7), (0.03, 2 * 10**6), (0, 305), (0.12, 24), (0, 12517), (0, 633)]
IDS += [(0, 3), (0, 93145), (0, 5683), (0.03, 8 * 10**6), (0, 3194), (0, 27), (0, 14992), (0.03, 5 * 10**6)]
IDS += [(0, 10), (0, 5652), (0.44, 2173), (0.44, 4), (0.03, 7 * 10**6), (0.76, 18), (0, 15)]
IDS += [(0.03, 286181), (0.44, 105), (0.44, 142572)]


def line(rng: random.Random) -> str:
    cells = [str(int(rng.random() < 0.26))]
    for column, (missing, typical) in enumerate(INTEGERS):
        value = int(rng.lognormvariate(math.log(typical), 1.5)) - 2 * (column == 1)
        cells.append("" if rng.random() < missing else str(value))
    for column, (missing, ids) in enumerate(IDS, 1):
        rank = int(ids ** rng.random())
        scrambled = (rank * 0x9E3779B1 + column * 0x85EBCA6B) % 2**32
        cells.append("" if rng.random() < missing else f"{scrambled:08x}")
    return "\t".join(cells) + "\n"


class Cost(NamedTuple):
    seconds: float
    # Of all the processes together.
    processor_seconds: float
    peak_megabytes: float


def run(path: Path, variables: dict[str, str], ranks: int = 1, steps: int = 0) -> Cost:
    launch = ["launch", "--ranks", str(ranks), "--"] if ranks > 1 else []
    command = [str(RELEASE / "oarlock"), *launch, "train", "--data", str(path), "--steps", str(steps)]
    with tempfile.TemporaryFile("w+") as log:
        started = time.perf_counter()
        child = subprocess.Popen(command, env=os.environ | variables, stdout=log, stderr=log)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - started
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode:
            log.seek(0)
            raise SystemExit(log.read())
    return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)


def compare_ranks(path: Path, variables: dict[str, str], steps: int, rounds: int) -> str:
    """Cells with the processor time of one rank, that of several, and their ratio."""
    one, several = (
        statistics.median(run(path, variables, ranks, steps).processor_seconds for _ in range(rounds))
        for ranks in (1, RANKS)
    )
    return f"{one:.2f} | {several:.2f} | {several / one:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    rng = random.Random(0)
    # No parser keeps anything from one line for the next, so repeating them only saves generating time.
    text = "".join(line(rng) for _ in range(DISTINCT_LINES)).encode()
    copies = math.ceil(options.rows / DISTINCT_LINES)
    megabytes = copies * len(text) / 1e6
    with tempfile.TemporaryDirectory() as folder:
        plain, packed = Path(folder, "day.txt"), Path(folder, "day.txt.gz")
        for path, part in [(plain, text), (packed, gzip.compress(text, 6))]:
            with path.open("wb") as file:
                file.writelines([part] * copies)
        parts = Path(folder, "parts")
        parts.mkdir()
        for number in range(copies):
            Path(parts, f"{number:05}.gz").write_bytes(part)
        del text, part
        streamed = {"OARLOCK_DATA_BYTES": "0"}
        cases = {
            "Plain, rows kept": (plain, {}),
            "Plain, rows not kept": (plain, streamed),
            "Gzip, rows not kept": (packed, streamed),
        }
        rounds = [{name: run(*case) for name, case in cases.items()} for _ in range(options.rounds)]
        shared = {
            "One file, rows kept": (plain, {}),
            "One file, rows not kept": (plain, streamed),
            f"{copies} gzip files, rows not kept": (parts, streamed),
        }
        comparisons = [
            f"| {name} | {steps} | {compare_ranks(*case, steps, options.rounds)} |"
            for steps in (0, 1)
            for name, case in shared.items()
        ]

    print(f"{copies * DISTINCT_LINES} rows, {megabytes:.0f} MB of text\n")
    print("| Case | MB of text per second | Peak memory, MB |\n|---|---|---|")
    for name in cases:
        seconds, _, peaks = zip(*(results[name] for results in rounds), strict=True)
        print(f"| {name} | {megabytes / statistics.median(seconds):.0f} | {max(peaks):.0f} |")
    print(f"\n| Case | `--steps` | Processor seconds of 1 rank | Of {RANKS} ranks | Ratio |")
    print("|---|---|---|---|---|")
    print("\n".join(comparisons))


if __name__ == "__main__":
    main()
