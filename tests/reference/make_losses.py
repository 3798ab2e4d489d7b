"""Writes `losses/`: small models with their own loss, or whose rows meet. Usage: make_losses.py

`cases.json` has, for each file, PyTorch's loss at each update and then on all the data. If the file cannot be
trained with merged steps, it also has words of the error that must say so.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional as F

ROOT = Path(__file__).parent / "losses"
ROWS, BATCH, STEPS, RATE = 21, 8, 5, 0.2
MEET, NOT_A_SUM = "rows of a batch meet", "not a sum over rows"


@dataclass
class Batch:
    """What a loss may use."""

    net: Any
    x: Tensor
    scores: Tensor
    """[rows, 3]"""
    shares: Tensor
    """Probabilities of the 3 classes."""
    label: Tensor
    tokens: Tensor
    """[rows, 2] classes, of which many are -100."""

    def token_scores(self) -> Tensor:
        return torch.stack([self.scores, self.net.other(self.x)], 1)

    def pairs(self) -> Tensor:
        return F.normalize(self.scores, dim=1) @ F.normalize(self.net.other(self.shares.repeat(1, 2)), dim=1).T * 3

    def own(self) -> Tensor:
        return torch.arange(self.x.shape[0])


class Net(nn.Module):
    def __init__(self, loss: Callable[[Batch], Tensor]) -> None:
        super().__init__()
        self.loss, self.first, self.other = loss, nn.Linear(6, 3), nn.Linear(6, 3)
        self.noise = nn.Parameter(torch.tensor([0.1, -0.2]))
        self.register_buffer("weights", torch.tensor([0.5, 2.0, 1.0]))

    def forward(self, x: Tensor, shares: Tensor, label: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        scores = self.first(x)
        return scores, self.loss(Batch(self, x, scores, shares, label, tokens))


def tasks(b: Batch) -> Tensor:
    """Each has its own number of labels, and a learnt weight."""
    first = F.cross_entropy(b.scores, b.tokens[:, 0])
    second = F.cross_entropy(b.net.other(b.x), b.tokens[:, 1], weight=b.net.weights)
    weighted = (torch.stack([first, second]) * torch.exp(-b.net.noise) + b.net.noise).sum()
    return weighted + F.mse_loss(b.scores, b.shares) + 0.05 * b.net.first.weight.pow(2).sum()


def masked(b: Batch) -> Tensor:
    is_real = b.tokens >= 0
    each = F.cross_entropy(b.token_scores().transpose(1, 2), b.tokens.clamp(min=0), reduction="none")
    return (each * is_real).sum() / is_real.sum().clamp(min=1)


def selected(b: Batch) -> Tensor:
    is_large = b.shares > 0.3
    errors = (b.scores[is_large] - b.shares[is_large].log() * b.net.noise[0]).pow(2).mean()
    return errors + b.scores[b.label == 1].tanh().mean(1).sum() / 9


def selected_tokens(b: Batch) -> Tensor:
    """Only the older exporter can write this."""
    is_real = b.tokens >= 0
    return F.cross_entropy(b.token_scores()[is_real], b.tokens[is_real])


def smoothed(b: Batch) -> Tensor:
    hard = F.cross_entropy(b.token_scores().flatten(0, 1), b.tokens.flatten(), b.net.weights, label_smoothing=0.2)
    return hard + F.cross_entropy(b.scores, b.shares, b.net.weights, label_smoothing=0.1)


def regression(b: Batch) -> Tensor:
    standard = (b.shares - b.shares.mean(0)) / b.shares.std(0)
    return F.huber_loss(b.scores, standard) + F.l1_loss(b.scores, b.shares) + F.poisson_nll_loss(b.scores, b.shares)


def binary(b: Batch) -> Tensor:
    """The offset saturates a sigmoid."""
    logits = b.scores + torch.tensor([0.0, 0.0, 20.0])
    return F.binary_cross_entropy_with_logits(logits, b.shares, pos_weight=torch.tensor([0.5, 2.0, 1.0]))


def summed(b: Batch) -> Tensor:
    likelihood = F.nll_loss(b.scores.log_softmax(1), b.tokens[:, 0], b.net.weights, reduction="sum")
    divergence = F.kl_div(b.scores.log_softmax(1), b.shares, reduction="batchmean")
    return likelihood / 8 + divergence + 0.05 * b.net.first.weight.abs().sum()


def both_ways(b: Batch) -> Tensor:
    pairs = b.pairs()
    return (F.cross_entropy(pairs, b.own()) + F.cross_entropy(pairs.T, b.own())) / 2


def without_duplicates(b: Batch) -> Tensor:
    is_other = (b.label[:, None] == b.label) & (b.own()[:, None] != b.own())
    pairs = b.pairs() - b.shares[:, 0].log()
    return F.cross_entropy(pairs.masked_fill(is_other, float("-inf")), b.own(), reduction="none")


def two_views(b: Batch) -> Tensor:
    views = F.normalize(torch.cat([b.scores, b.net.other(b.x)]), dim=1)
    pairs = (views @ views.T).masked_fill(torch.eye(views.shape[0], dtype=torch.bool), -1e9)
    rolled = F.softplus((b.scores * b.scores.roll(1, 0)).sum(1)).mean()
    return F.cross_entropy(pairs, torch.cat([b.own() + b.x.shape[0], b.own()])) + rolled


def statistics(b: Batch) -> Tensor:
    centred = b.scores - b.scores.mean(0)
    covariance = centred.T @ centred / (b.x.shape[0] - 1)
    listwise = -(b.scores.log_softmax(0) * b.shares).mean()
    return (covariance - torch.eye(3)).pow(2).sum() + listwise + b.scores.amax(0).mean() / 4


CASES: dict[str, tuple[Callable[[Batch], Tensor], str | None]] = {
    "tokens": (lambda b: F.cross_entropy(b.token_scores().flatten(0, 1), b.tokens.flatten()), None),
    "tasks": (tasks, None),
    "tasks-script": (tasks, None),
    "masked": (masked, None),
    "selected": (selected, None),
    "selected-script": (selected_tokens, None),
    "smoothed": (smoothed, None),
    "regression": (regression, None),
    "binary": (binary, None),
    "binary-script": (binary, None),
    "summed": (summed, None),
    "by-row": (lambda b: F.cross_entropy(b.scores, b.label, reduction="none"), None),
    "root": (lambda b: F.mse_loss(b.scores, b.shares).sqrt(), NOT_A_SUM),
    "spread": (lambda b: F.cross_entropy(b.scores / b.scores.std(0), b.label), "back into each row"),
    "both-ways": (both_ways, MEET),
    "both-ways-script": (both_ways, MEET),
    "without-duplicates": (without_duplicates, MEET),
    "two-views": (two_views, MEET),
    "statistics": (statistics, MEET),
}


def export(net: Net, data: dict[str, Tensor], path: Path) -> None:
    options: dict[str, Any] = {
        "optimize": False,
        "external_data": False,
        "dynamic_shapes": [{0: torch.export.Dim.DYNAMIC}] * len(data),
    }
    if path.stem.endswith("-script"):
        options = {"dynamo": False, "do_constant_folding": False, "dynamic_axes": {name: {0: "batch"} for name in data}}
    sample = tuple(tensor[4:9] for tensor in data.values())
    torch.onnx.export(net, sample, path, input_names=[*data], output_names=["scores", "loss"], **options)
    model = onnx.load(path)
    del model.graph.value_info[:]
    for node in model.graph.node:
        kept = [entry for entry in node.metadata_props if entry.key.endswith("fx_node")]
        del node.metadata_props[:]
        node.metadata_props.extend(kept)
    onnx.save(model, path)


def losses(net: Net, data: dict[str, Tensor], rows_meet: bool) -> list[float]:
    """Those of each update, and then that of all rows. Rows that meet do so in batches there too."""
    batches = list(zip(*(tensor.split(BATCH) for tensor in data.values()), strict=True))
    optimizer, found = torch.optim.SGD(net.parameters(), RATE), []
    for step in range(STEPS):
        optimizer.zero_grad()
        loss = net(*batches[step % len(batches)])[1].mean()
        loss.backward()
        optimizer.step()
        found.append(loss.item())
    scored = batches if rows_meet else [tuple(data.values())]
    return [*found, sum(net(*batch)[1].mean().item() * len(batch[0]) for batch in scored) / ROWS]


def main() -> None:
    torch.manual_seed(0)
    tokens = torch.randint(3, (ROWS, 2)).masked_fill(torch.rand(ROWS, 2) < 0.3, -100)
    tokens[:3] = -100  # for a merged step without labels
    data = {
        "x": torch.randn(ROWS, 6),
        "shares": torch.randn(ROWS, 3).softmax(1),
        "label": torch.randint(3, (ROWS,)),
        "tokens": tokens,
    }
    ROOT.mkdir(exist_ok=True)
    save_file(data, ROOT / "data.safetensors")
    lines = []
    for name, (loss, unmerged) in CASES.items():
        torch.manual_seed(0)
        net = Net(loss)
        export(net, data, ROOT / f"{name}.onnx")
        expected = {"losses": losses(net, data, unmerged == MEET), "unmerged": unmerged}
        lines.append(f" {json.dumps(name + '.onnx')}: {json.dumps(expected)}")
    (ROOT / "cases.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
