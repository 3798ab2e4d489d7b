"""Measures two Oarlock processes and PyTorch's Gloo in turns, and prints a Markdown table.

First run benches/peers/setup.sh, and:
cargo build --release -p oarlock -p oarlock-gloo --features oarlock/gloo --bins --examples
"""

import argparse
import os
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import compare
from compare import FASHION_MNIST, HERE, MODELS, PEERS_HOME, RELEASE, Figure, figures, show

SIZES = HERE / "data/resnet50_gradient_sizes.txt"
# As peers/run.sh sets them.
TORCH = [
    "env",
    "OMP_NUM_THREADS=1",
    "GLIBC_TUNABLES=glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=4294967296",
    str(PEERS_HOME / "torch/bin/python"),
    "-B",
]


def train_command(model: str) -> list[str]:
    flags = f"--model {MODELS[model]} --optimizer sgd --lr 0.05 --momentum 0.9 --no-shuffle --json"
    words = f"launch --ranks 2 -- train {flags} --batch 128 --epochs 2 --places 1 --threads 1".split()
    return [str(RELEASE / "oarlock"), *words, "--data", FASHION_MNIST]


def ddp() -> Iterator[Figure]:
    yield from figures(*TORCH, HERE / "peers/train_dense.py", "ddp")
    for model in MODELS:
        rate = statistics.median(compare.throughput(train_command(model)) for _ in range(3))
        yield Figure(f"dense/{model}", "oarlock", rate, "samples/s")


def allreduce() -> Iterator[Figure]:
    yield from figures(*TORCH, HERE / "peers/allreduce_gloo.py", SIZES)
    with tempfile.TemporaryDirectory() as folder:

        def command(rank: int) -> list[str | Path]:
            job = [f"RANK={rank}", "WORLD_SIZE=2", f"OARLOCK_RENDEZVOUS={folder}"]
            core = str(sorted(os.sched_getaffinity(0))[rank])
            return ["env", *job, "taskset", "-c", core, RELEASE / "examples/all_reduce", SIZES]

        with subprocess.Popen(command(1)):
            yield from figures(*command(0))


def measure(suites: dict[str, Callable[[], Iterator[Figure]]], description: str) -> list[Figure]:
    """The medians of the suites that the command line asks for."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("suites", nargs="*", help=f"{', '.join(suites)} (default: all)")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.suites) - set(suites):
        parser.error(f"unknown suites: {', '.join(sorted(unknown))}")
    compare.SUITES.update(suites)
    return compare.medians(options.suites or list(suites), options.rounds)


def main() -> None:
    everyone = measure({"ddp": ddp, "allreduce": allreduce}, __doc__)
    print("| Workload | Oarlock | PyTorch | Ratio |\n|---|---|---|---|")
    for figure in everyone:
        if figure.peer.startswith("oarlock"):
            peer = next(other for other in everyone if other.workload == figure.workload)
            ratio = compare.Comparison(figure.workload, figure, peer).ratio
            print(f"| `{figure.workload}` | {show(figure)} | {show(peer)} | {ratio:.2f} |")


if __name__ == "__main__":
    main()
