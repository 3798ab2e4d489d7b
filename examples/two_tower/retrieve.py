"""Trains `model.onnx` on made-up clicks, and retrieves ten items for each user. Needs only NumPy.

Each user has one of 20 tastes, and nine of ten clicks go to the 10 items of that taste. So the best recall at
10 is about 0.9, and chance is 0.05. The files are written to the folder `two_tower` in the current one.
"""

import argparse
import json
import subprocess
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

USERS, ITEMS, TASTES, RETRIEVED = 300, 200, 20, 10
Ids: TypeAlias = NDArray[np.int64]


def clicks(count: int, random: np.random.Generator) -> dict[str, Ids]:
    user = random.integers(USERS, size=count)
    liked = user % TASTES + TASTES * random.integers(ITEMS // TASTES, size=count)
    return {"user": user, "item": np.where(random.random(count) < 0.9, liked, random.integers(ITEMS, size=count))}


def save(path: Path, columns: dict[str, Ids]) -> None:
    """Writes a safetensors file, as `safetensors.numpy.save_file` would."""
    header: dict[str, object] = {}
    data = b""
    for name, ids in columns.items():
        start, data = len(data), data + ids.astype("<i8").tobytes()
        header[name] = {"dtype": "I64", "shape": [len(ids)], "data_offsets": [start, len(data)]}
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--oarlock", default="oarlock", help="the program to run")
    parser.add_argument("--clicks", type=int, default=30_000, help="how many to train on")
    options = parser.parse_args()
    folder, random = Path("two_tower"), np.random.default_rng(0)
    folder.mkdir(exist_ok=True)
    train, run, model = folder / "train.safetensors", folder / "run", Path(__file__).with_name("model.onnx")

    def oarlock(*words: object) -> None:
        subprocess.run([options.oarlock, *map(str, words)], check=True)

    def vectors(side: str, count: int) -> NDArray[np.float64]:
        """A tower needs only its own input."""
        ids, out = folder / f"{side}s.safetensors", folder / f"{side}s.csv"
        save(ids, {side: np.arange(count)})
        oarlock("predict", run, "--data", ids, "--output", f"{side}_vector", "--out", out)
        return np.loadtxt(out, delimiter=",", skiprows=1)

    save(train, clicks(options.clicks, random))
    recipe = ["--batch", 128, "--epochs", 4, "--lr", 0.01]
    oarlock("train", "--model", model, "--data", train, *recipe, "--out", run, "--overwrite")

    best = np.argsort(-vectors("user", USERS) @ vectors("item", ITEMS).T, axis=1)[:, :RETRIEVED]
    later = clicks(2000, random)
    recall = (best[later["user"]] == later["item"][:, None]).any(axis=1).mean()
    print(f"Recall@{RETRIEVED}: {recall:.3f} on {len(later['user'])} later clicks")


if __name__ == "__main__":
    main()
