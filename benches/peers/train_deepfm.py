"""DeepFM in PyTorch eager, and the models that Oarlock imports.

Usage: train_deepfm.py export FOLDER | eager FOLDER
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

import common
import train_dense

FIELDS, IDS_PER_FIELD, WIDTH, DENSE = 26, 4_000, 8, 13
BATCH, BATCHES, CHECKED_STEP = 512, 200, 20
RATES = {"sgd": 0.05, "adam": 0.001}


class DeepFM(nn.Module):
    def __init__(self, sparse: bool = False) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.linear = nn.Embedding(FIELDS * IDS_PER_FIELD, 1, sparse=sparse)
        self.factors = nn.Embedding(FIELDS * IDS_PER_FIELD, WIDTH, sparse=sparse)
        for table in (self.linear, self.factors):
            nn.init.normal_(table.weight, std=0.05)
        self.deep = nn.Sequential(
            nn.Linear(FIELDS * WIDTH + DENSE, 256),
            nn.ReLU(inplace=True),
            nn.Linear(256, 128),
            nn.ReLU(inplace=True),
            nn.Linear(128, 1),
        )

    def forward(self, ids: Tensor, dense: Tensor) -> Tensor:
        vectors = self.factors(ids)
        pairs = 0.5 * (vectors.sum(1).square() - vectors.square().sum(1)).sum(1, keepdim=True)
        return self.linear(ids).sum(1) + pairs + self.deep(torch.cat([vectors.flatten(1), dense], 1))


def export(folder: Path) -> None:
    """Ids are skewed, as clicks are: their logarithm is uniform."""
    net, rows = DeepFM(), BATCH * BATCHES
    ids = (IDS_PER_FIELD ** torch.rand(rows, FIELDS)).long() - 1 + IDS_PER_FIELD * torch.arange(FIELDS)
    dense = torch.randn(rows, DENSE)
    label = (dense[:, 0] + ids[:, 0] % 2 + torch.randn(rows) > 1).float()
    save_file({"ids": ids, "dense": dense, "label": label}, folder / "deepfm.safetensors")
    models: dict[str, tuple[nn.Module, dict[str, Tensor]]] = {
        "deepfm": (net, {"ids": ids[:2], "dense": dense[:2]}),
        "wide": (train_dense.network("wide"), {"x": torch.zeros(2, 784)}),
    }
    for name, (model, inputs) in models.items():
        torch.onnx.export(
            model.eval(),
            tuple(inputs.values()),
            folder / f"{name}.onnx",
            input_names=list(inputs),
            dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}] * len(inputs),
            optimize=False,  # it would drop the zero biases of `wide`
            verbose=False,
        )


def measure(folder: Path, name: str, variant: str, sparse: bool, optimizer_of: Callable) -> None:
    """The median of 9 windows of 20 steps, after one of warm-up. Records the loss that Oarlock must match."""
    data = load_file(folder / "deepfm.safetensors")
    batches = list(zip(*(data[key].split(BATCH) for key in ("ids", "dense", "label")), strict=True))
    net, rates, window = DeepFM(sparse), [], BATCHES // 10
    optimizer = optimizer_of(net.parameters(), RATES[name])
    for first in range(0, BATCHES, window):
        start = time.perf_counter()
        for step, (ids, dense, label) in enumerate(batches[first : first + window], first + 1):
            optimizer.zero_grad()
            loss = binary_cross_entropy_with_logits(net(ids, dense).squeeze(1), label)
            loss.backward()
            optimizer.step()
            if step == CHECKED_STEP:
                (folder / f"deepfm-{name}.json").write_text(json.dumps([step, loss.item(), RATES[name]]))
        rates.append(window * BATCH / (time.perf_counter() - start))
    peer = f"torch-{variant}-{torch.get_num_threads()}t"
    common.report(f"deepfm/{name}", peer, statistics.median(rates[1:]), "samples/s")


def eager(folder: Path) -> None:
    torch.set_flush_denormal(True)
    for threads in (1, 2):
        torch.set_num_threads(threads)
        measure(folder, "sgd", "sparse", True, torch.optim.SGD)
        measure(folder, "sgd", "fused", False, lambda *given: torch.optim.SGD(*given, fused=True))
        # SparseAdam is another rule: it leaves the moments of unused rows alone.
        measure(folder, "adam", "fused", False, lambda *given: torch.optim.Adam(*given, fused=True))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["export", target]:
            export(Path(target))
        case ["eager", target]:
            eager(Path(target))
        case _:
            sys.exit(__doc__)
