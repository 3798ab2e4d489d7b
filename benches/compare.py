"""Measures Oarlock and its peers in turns, and prints medians and ratios as Markdown tables."""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from html import escape
from pathlib import Path

HERE = Path(__file__).resolve().parent
RELEASE = Path(os.environ.get("CARGO_TARGET_DIR", HERE.parent / "target")) / "release"
PEERS_HOME = Path(os.environ.get("PEERS_HOME", Path.home() / ".cache/oarlock-peers"))
FASHION_MNIST = os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist")
TORCH = [str(PEERS_HOME / "torch/bin/python"), "-B", str(HERE / "peers/train_dense.py")]
MODELS = {"wide": "mlp:256,128", "deep": "mlp:" + ",".join(["64"] * 16)}
PEER_SUITES = {"allreduce", "memcpy", "schedule"}
HIGHER_IS_BETTER = {"samples/s", "keys/s", "efficiency"}


@dataclass
class Figure:
    workload: str
    peer: str
    value: float
    unit: str


@dataclass
class Comparison:
    name: str
    ours: Figure
    best: Figure

    @property
    def ratio(self) -> float:
        ratio = self.ours.value / self.best.value
        return ratio if self.ours.unit in HIGHER_IS_BETTER else 1 / ratio


def figures(*command: str | Path) -> Iterator[Figure]:
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return (Figure(**json.loads(line)) for line in output.splitlines() if line.startswith("{"))


def train_command(model: str, epochs: int = 2, places: int = 2, batch: int = 128) -> list[str]:
    flags = f"--model {MODELS[model]} --optimizer sgd --lr 0.05 --momentum 0.9 --no-shuffle --json"
    sizes = f"--batch {batch} --epochs {epochs} --places {places} --threads 2"
    files = ["--data", FASHION_MNIST, "--init", str(PEERS_HOME / f"{model}.safetensors")]
    return [str(RELEASE / "oarlock"), "train", *files, *flags.split(), *sizes.split()]


def check_loss(model: str) -> None:
    """From the peers' starting weights, Oarlock must reproduce the loss that they must."""
    step, expected = json.loads((PEERS_HOME / f"{model}.json").read_text())
    with tempfile.TemporaryDirectory() as folder:
        command = [*train_command(model), "--steps", str(step + 1), "--out", f"{folder}/run"]
        subprocess.run(command, check=True, capture_output=True)
        lines = map(json.loads, Path(folder, "run/metrics.jsonl").read_text().splitlines())
        loss = next(line["loss"] for line in lines if line.get("step") == step + 1)
    if abs(loss - expected) >= 1e-3:
        sys.exit(f"{model}: wrong loss {loss}")


def throughput(command: list[str], jobs: int = 1) -> float:
    """The rows of all jobs, over the time of the slowest."""
    running = [subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) for _ in range(jobs)]
    rates: list[float] = []
    for job in running:
        output, errors = job.communicate()
        if job.returncode:
            sys.exit(errors.decode())
        rates.append(json.loads(output.splitlines()[-1])["samples_per_second"])
    return jobs * min(rates)


def peak_mebibytes(command: list[str]) -> float:
    job = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(job.pid, 0)
    if status:
        sys.exit(f"failed: {command}")
    return usage.ru_maxrss / 1024


def training(suite: str) -> Iterator[Figure]:
    for figure in figures(HERE / "peers/run.sh", suite):
        if figure.unit == "samples/s":
            yield replace(figure, workload=figure.workload.replace("dense", suite))
    for model in MODELS:
        check_loss(model)
        rate = statistics.median(throughput(train_command(model)) for _ in range(5))
        yield Figure(f"{suite}/{model}", "oarlock", rate, "samples/s")


def models() -> Iterator[Figure]:
    os.environ["OARLOCK"] = str(RELEASE.resolve() / "oarlock")
    yield from figures(HERE / "peers/run.sh", "models")


def scaling() -> Iterator[Figure]:
    yield from figures(RELEASE / "measure", "places")
    yield from figures(RELEASE / "measure", "simulate")


def beside_peers(suite: str) -> Iterator[Figure]:
    yield from figures(HERE / "peers/run.sh", suite)
    yield from figures(RELEASE / "measure", suite)


def write_clicks(path: Path, rows: int) -> None:
    """The peers' rows, in Criteo's format."""
    draw = random.Random(0)
    with path.open("w") as file:
        for _ in range(rows):
            dense = (str(draw.randrange(100)) for _ in range(13))
            ids = (f"{int(400_000 ** draw.random()) - 1:08x}" for _ in range(26))
            print(int(draw.random() < 0.25), *dense, *ids, sep="\t", file=file)


def sparse() -> Iterator[Figure]:
    yield from beside_peers("sparse")
    with tempfile.TemporaryDirectory() as folder:
        write_clicks(Path(folder, "clicks.tsv"), 500 * 512)
        flags = f"train --data {folder}/clicks.tsv --model ctr:512,256,128,32 --batch 512 --json"
        rate = statistics.median(throughput([str(RELEASE / "oarlock"), *flags.split()]) for _ in range(3))
    yield Figure("sparse/model", "oarlock", rate, "samples/s")


def sharing() -> Iterator[Figure]:
    for model in [*MODELS] * 2:
        variants = {
            "2 places": throughput(train_command(model)),
            "8 places": throughput(train_command(model, places=8, batch=512)),
            "2 jobs": throughput(train_command(model), jobs=2),
        }
        yield from (Figure(f"sharing/{model}", name, rate, "samples/s") for name, rate in variants.items())
    yield Figure("sharing/wide", "2 places, 15 epochs", throughput(train_command("wide", 15)), "samples/s")
    yield from figures(RELEASE / "measure", "step")
    yield from figures(RELEASE / "measure", "idle")


def planning() -> Iterator[Figure]:
    for kind in ("plan", "compile"):
        for ops in (100_000, 1_000_000):
            yield from figures(RELEASE / "measure", kind, str(ops))


def memory() -> Iterator[Figure]:
    yield from figures(RELEASE / "measure", "memory")
    yield Figure("peak-memory/deep", "oarlock", peak_mebibytes(train_command("deep", 1)), "MiB")
    yield Figure("peak-memory/deep", "torch-eager", peak_mebibytes([*TORCH, "memory"]), "MiB")
    script = [*TORCH[:-1], str(HERE / "peers/train_models.py")]
    for model in ("convolution", "recurrent"):
        with tempfile.TemporaryDirectory() as folder:
            arguments = json.loads(subprocess.check_output([*script, "export", model, folder]))
            ours = peak_mebibytes([str(RELEASE / "oarlock"), *arguments])
        yield Figure(f"peak-memory/{model}", "oarlock", ours, "MiB")
        yield Figure(f"peak-memory/{model}", "torch-eager", peak_mebibytes([*script, "memory", model]), "MiB")


SUITES: dict[str, Callable[[], Iterator[Figure]]] = {
    "dense": lambda: training("dense"),
    # The fastest peer alone, so that turns are short beside the changes in a shared machine's speed.
    "scan": lambda: training("scan"),
    # The step's matrix products and nothing else, which is the limit.
    "sgemm": lambda: training("sgemm"),
    "models": models,
    "scaling": scaling,
    "allreduce": lambda: beside_peers("allreduce"),
    "schedule": lambda: beside_peers("schedule"),
    "sparse": sparse,
    "sharing": sharing,
    "planning": planning,
    "memory": memory,
}


def medians(suites: list[str], rounds: int) -> list[Figure]:
    values: dict[tuple[str, str, str], list[float]] = defaultdict(list)
    for number in range(1, rounds + 1):
        for suite in suites:
            for figure in SUITES[suite]():
                print(f"round {number}: {figure}", file=sys.stderr, flush=True)
                values[figure.workload, figure.peer, figure.unit].append(figure.value)
    return [Figure(work, peer, statistics.median(all), unit) for (work, peer, unit), all in values.items()]


def compare(ours: Figure, everyone: list[Figure]) -> Comparison | None:
    """Against the best peer on the same workload, with the same threads or precision where ours names them."""
    threads = ours.peer.removeprefix("oarlock")
    rivals = [
        other
        for other in everyone
        if other.workload == ours.workload
        and other.peer.endswith(threads)
        and not other.peer.startswith("oarlock")
    ]
    if not ours.peer.startswith("oarlock") or not rivals:
        return None
    pick = max if ours.unit in HIGHER_IS_BETTER else min
    return Comparison(ours.workload + threads, ours, pick(rivals, key=lambda rival: rival.value))


def show(figure: Figure) -> str:
    return f"{figure.value:,.0f} {figure.unit}" if figure.value >= 100 else f"{figure.value:.3g} {figure.unit}"


def print_ratios(comparisons: list[Comparison]) -> None:
    print("| Workload | Oarlock | Best peer | Ratio |\n|---|---|---|---|")
    for each in comparisons:
        print(f"| `{each.name}` | {show(each.ours)} | {show(each.best)} ({each.best.peer}) | {each.ratio:.2f} |")


def chart(comparisons: list[Comparison]) -> str:
    left, row, width = 250, 20, 400
    scale = width / max(comparison.ratio for comparison in comparisons)
    height = row * (len(comparisons) + 2)
    size = f'width="{left + width + 60}" height="{height}"'
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{left}" y="16">Times better than the best peer (the line marks 1)</text>',
    ]
    for index, comparison in enumerate(comparisons, 1):
        y, bar = index * row + 8, comparison.ratio * scale
        parts += [
            f'<text x="{left - 8}" y="{y + 12}" text-anchor="end">{escape(comparison.name)}</text>',
            f'<rect x="{left}" y="{y}" width="{bar:.1f}" height="{row - 5}" fill="#3b78b5"/>',
            f'<text x="{left + bar + 5:.1f}" y="{y + 12}">{comparison.ratio:.1f}</text>',
        ]
    parts += [f'<path d="M{left + scale:.1f} 24V{height - 12}" stroke="black"/>', "</svg>\n"]
    return "\n".join(parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)} (default: all)")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--chart", type=Path, help="write the ratios to this SVG file")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"unknown suites: {', '.join(sorted(unknown))}")

    subprocess.run([*TORCH, "export", PEERS_HOME], check=True)
    everyone = medians(options.suites or list(SUITES), options.rounds)
    comparisons = [found for figure in everyone if (found := compare(figure, everyone))]
    print_ratios(comparisons)
    compared = {each.ours.workload for each in comparisons}
    print("\n| Workload | Variant | Median |\n|---|---|---|")
    for figure in everyone:
        if figure.workload not in compared and figure.workload.split("/")[0] not in PEER_SUITES:
            print(f"| `{figure.workload}` | {figure.peer} | {show(figure)} |")
    if options.chart and comparisons:
        options.chart.write_text(chart(comparisons))


if __name__ == "__main__":
    main()
