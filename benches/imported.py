"""Measures imported ONNX models in turns with the built-in MLP and with PyTorch, and prints a Markdown table.

First run benches/peers/setup.sh, and: cargo build --release -p oarlock
"""

import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import compare
from compare import FASHION_MNIST, HERE, MODELS, PEERS_HOME, RELEASE, Figure, figures, throughput
from ranks import TORCH, measure

DEEPFM = [*TORCH, str(HERE / "peers/train_deepfm.py")]


def train_command(model: str | Path, data: str | Path, flags: str) -> list[str]:
    words = f"{flags} --places 2 --threads 2 --no-shuffle --json".split()
    return [str(RELEASE / "oarlock"), "train", "--model", str(model), "--data", str(data), *words]


def wide() -> Iterator[Figure]:
    """Short runs in turns, so that both meet the same changes in the machine's speed."""
    flags = "--optimizer sgd --lr 0.05 --momentum 0.9 --batch 128 --epochs 1"
    models = {"built-in": MODELS["wide"], "oarlock": str(PEERS_HOME / "wide.onnx")}
    commands = [train_command(model, FASHION_MNIST, flags) for model in models.values()]
    turns = [[throughput(command) for command in commands] for _ in range(12)]
    for peer, rates in zip(models, zip(*turns, strict=True), strict=True):
        yield Figure("imported/wide", peer, statistics.median(rates), "samples/s")
    ratios = sorted(imported / built_in for built_in, imported in turns)
    print(f"wide, turn by turn: median {statistics.median(ratios):.2f}, from {ratios[0]:.2f} to {ratios[-1]:.2f}")


def deepfm() -> Iterator[Figure]:
    yield from figures(*DEEPFM, "eager", PEERS_HOME)
    for optimizer in ("sgd", "adam"):
        step, expected, rate = json.loads((PEERS_HOME / f"deepfm-{optimizer}.json").read_text())
        flags = f"--optimizer {optimizer} --lr {rate} --batch 512 --epochs 2"
        command = train_command(PEERS_HOME / "deepfm.onnx", PEERS_HOME / "deepfm.safetensors", flags)
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([*command, "--steps", str(step), "--out", folder], check=True, capture_output=True)
            lines = map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines())
            loss = next(line["loss"] for line in lines if line.get("step") == step)
        if abs(loss - expected) >= 1e-4:
            sys.exit(f"{optimizer}: the loss is {loss}, but PyTorch's is {expected}")
        speed = statistics.median(throughput(command) for _ in range(3))
        yield Figure(f"deepfm/{optimizer}", "oarlock", speed, "samples/s")


def main() -> None:
    if not (PEERS_HOME / "wide.onnx").exists():
        subprocess.run([*DEEPFM, "export", PEERS_HOME], check=True)
    everyone = measure({"wide": wide, "deepfm": deepfm}, __doc__)
    compare.print_ratios([found for figure in everyone if (found := compare.compare(figure, everyone))])


if __name__ == "__main__":
    main()
