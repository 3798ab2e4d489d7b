"""Writes `modules/`: small models whose training their ONNX nodes do not settle.

Usage: make_modules.py [CASE...]

`cases.json` has, for each file, PyTorch's losses or words of the error that must refuse it.
"""

import json
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnx
import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional

ROOT = Path(__file__).parent / "modules"
WIDTH, ROWS, STEPS, RATE = 4, 24, 4, 0.2
EXPORTERS: dict[str, dict[str, Any]] = {
    "plain": {"optimize": False},
    "optimized": {},
    "script": {"dynamo": False, "do_constant_folding": False},
    "folded": {"dynamo": False},
}
NOTES = ("fx_node", "stack_trace", "rule_name")


class Net(nn.Module):
    """A body of `width` features, under a linear layer."""

    def __init__(self, body: Callable[[Any, Tensor], Tensor], width: int = WIDTH, **parts: object) -> None:
        super().__init__()
        self.body, self.out = body, nn.Linear(width, 2)
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x: Tensor) -> Tensor:
        return self.out(self.body(self, x))


class Copied(Net):
    def forward(self, x: Tensor) -> Tensor:
        return self.out(self.body(self, x).detach().clone() + x)


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(_context: object, x: Tensor) -> Tensor:
        return x.view_as(x)

    @staticmethod
    def backward(_context: object, *gradients: Tensor) -> Tensor:
        return -gradients[0]


class Reversed(Net):
    def forward(self, x: Tensor) -> Tensor:
        return self.out(Reversal.apply(self.body(self, x)))


def linear() -> nn.Linear:
    return nn.Linear(WIDTH, WIDTH)


def scalar(value: float) -> nn.Parameter:
    return nn.Parameter(torch.tensor(value))


def tensors() -> Net:
    return Net(
        lambda m, x: m.first(x) * m.plain * m.kept * m.unsaved * m.half_ * m.gain + m.shift * x,
        first=linear(),
        plain=torch.randn(WIDTH),
        kept=nn.Buffer(torch.randn(WIDTH)),
        unsaved=nn.Buffer(torch.randn(WIDTH), persistent=False),
        half_=nn.Buffer(torch.tensor(0.5)),
        gain=scalar(0.7),
        shift=scalar(0.2),
    )


def stopping(m: Any, x: Tensor) -> Tensor:
    h = m.first(x)
    with torch.no_grad():
        target = m.second(x).tanh()
    with torch.autocast("cpu", enabled=False):
        h = h + m.third(x)
    return (h + (h.round() - h).detach()) * 0.1 + h * h.detach() * 0.1 + target


def parts(m: Any, x: Tensor) -> Tensor:
    left, right = m.first(x).chunk(2, 1)
    a, b = left.unbind(1)
    return torch.cat([right * (a + b)[:, None], *x.split([1, 3], 1)[::-1]], 1)


def on_whole_numbers(functions: Callable[[Tensor], list[Tensor]], width: int) -> Net:
    """The first step meets bounds and ties, as its inputs are whole."""
    gain, shift = nn.Parameter(torch.ones(WIDTH)), nn.Parameter(torch.full([WIDTH], -2.0))
    return Net(lambda m, x: torch.cat(functions(x * m.gain + m.shift), 1), width, gain=gain, shift=shift)


def bounds(h: Tensor) -> list[Tensor]:
    clamps = [h.clamp(0, 1), h.clamp(min=-1), functional.hardtanh(h), functional.relu6(3 * h)]
    return [*clamps, functional.hardswish(3 * h), h.maximum(h[:, :1]), h.amax(1, True)]


def corners(h: Tensor) -> list[Tensor]:
    pair = h[:, :2]
    return [h.max(1, True)[0], h.min(1, True)[0], pair.norm(3, 1, True), pair.std(1, keepdim=True)]


def tails(h: Tensor) -> list[Tensor]:
    small = functional.softplus(h - 20).log() / 20
    return [small, functional.logsigmoid(h - 60) / 60, functional.elu(h * 1e-7) * 1e7]


def of_layer(functions: Callable[[Any, Tensor, Tensor], list[Tensor]], width: int, **parts: object) -> Net:
    """The functions get a layer's output, and the data as ids below 4."""

    def body(m: Any, x: Tensor) -> Tensor:
        return torch.cat([part.flatten(1) for part in functions(m, m.first(x / 4), x.long() % 4)], 1)

    return Net(body, width, first=linear(), **parts)


def indexing(_m: Any, h: Tensor, ids: Tensor) -> list[Tensor]:
    rows = torch.arange(h.shape[0])
    hot = functional.one_hot(ids[:, 0], 4)
    return [h.gather(1, ids), h[rows, ids[:, 1]][:, None], h.scatter_add(1, ids, h * h), h * hot]


def exporter_slips(m: Any, h: Tensor, ids: Tensor) -> list[Tensor]:
    """What `dynamo=False` writes as another function: repeated and negative indices, and a scale that keeps a size."""
    rows = torch.arange(h.shape[0])
    return [
        h.index_put((rows[:, None], ids), h * h, accumulate=True),
        h.view(-1, 2, 2)[:, [0, 1, 1], [-1, 0, -2]],
        h[rows, ids[:, 0] - 2][:, None],
        m.table.weight[ids[:, 0], ids[:, 1] - 2][:, None],
        functional.interpolate(h.view(-1, 1, 2, 2), scale_factor=1.4, mode="bilinear"),
    ]


def assigning(_m: Any, h: Tensor, ids: Tensor) -> list[Tensor]:
    y = h.clone()
    y[:, 1:3] = h[:, :2] * 2
    y[torch.arange(h.shape[0]), ids[:, 0]] = h[:, 3]
    y[h < -0.2] = 0.5
    return [y]


def ordering(_m: Any, h: Tensor, _ids: Tensor) -> list[Tensor]:
    return [h.topk(2).values, h.sort()[0], h.cumsum(1), h.logsumexp(1, True) * h.argmax(1, True)]


def detours(_m: Any, h: Tensor, _ids: Tensor) -> list[Tensor]:
    return [torch.hstack([h.tanh().detach(), h]), h @ (1 - torch.eye(4))]


def images(_m: Any, h: Tensor, _ids: Tensor) -> list[Tensor]:
    image = h.view(-1, 1, 2, 2)
    padded = [functional.pad(image, (1, 0, 0, 1), mode) for mode in ("constant", "reflect", "replicate")]
    resized = [functional.interpolate(image, (3, 3), mode=mode) for mode in ("nearest", "bilinear", "bicubic")]
    return [*padded, *resized, functional.pixel_shuffle(h.view(-1, 4, 1, 1), 2)]


def bags(padding: int | None) -> Net:
    def pooled(m: Any, h: Tensor, ids: Tensor) -> list[Tensor]:
        return [m.sums(ids, per_sample_weights=h), m.means(ids), m.largest(ids[:, :2])]

    sums, means, largest = (nn.EmbeddingBag(4, 2, mode=it, padding_idx=padding) for it in ("sum", "mean", "max"))
    return of_layer(pooled, 6, sums=sums, means=means, largest=largest)


def embedding(**options: Any) -> Net:
    return Net(lambda m, x: m.rows(x.long()).mean(1), rows=nn.Embedding(5, WIDTH, **options))


def tied() -> Net:
    net = Net(lambda m, x: m.head(m.rows(x.long())).mean(1), 5, rows=nn.Embedding(5, 3), head=nn.Linear(3, 5))
    net.head.weight = net.rows.weight  # type: ignore[union-attr]
    return net


def normalized(**options: Any) -> Net:
    return Net(lambda m, x: m.norm(m.first(x)).tanh(), first=linear(), norm=nn.BatchNorm1d(WIDTH, **options))


def two_norms() -> Net:
    """One is called twice, and the other is frozen."""
    shared, frozen = nn.BatchNorm1d(WIDTH), nn.BatchNorm1d(WIDTH).eval()
    return Net(lambda m, x: m.frozen(m.shared(x) * m.shared(x * x)), shared=shared, frozen=frozen)


def centring(m: Any, x: Tensor) -> Tensor:
    return x - m.mean.mul_(0.9).add_(0.1)


@dataclass
class Case:
    make: Callable[[], nn.Module]
    trains: str = ""
    """The exporters whose file must train as PyTorch does."""
    refused: dict[str, str] = field(default_factory=dict)


def on_images(width: int, *layers: nn.Module) -> Net:
    """The layers get 2 channels of 5 by 6."""
    spread = [nn.Linear(WIDTH, 60), nn.Tanh(), nn.Unflatten(1, (2, 5, 6))]
    return Net(lambda m, x: m.layers(x), width, layers=nn.Sequential(*spread, *layers, nn.Flatten()))


def convolutions() -> Net:
    square = [nn.Conv2d(2, 4, (3, 2), (2, 1), (1, 2), (1, 2), 2), nn.ReLU(), nn.MaxPool2d(2, ceil_mode=True)]
    up = [nn.ConvTranspose2d(4, 2, 3, 2, 1, 1, 2), nn.AvgPool2d(3, 2, 1, True, False), nn.Flatten(2)]
    line = [nn.Conv1d(2, 3, 3, 2, bias=False), nn.AvgPool1d(2, 2, 1), nn.ConvTranspose1d(3, 1, 2)]
    return on_images(5, *square, *up, *line)


def image_norms() -> Net:
    grouped = [nn.Conv2d(2, 4, 2), nn.GroupNorm(2, 4), nn.Tanh(), nn.GroupNorm(1, 4), nn.Tanh()]
    return on_images(16, *grouped, nn.InstanceNorm2d(4, affine=True), nn.AdaptiveAvgPool2d((4, 1)))


def tied_maxima() -> Net:
    """Equal whole numbers get equal values from different weights, so it matters which of them wins."""
    gain = nn.Parameter(torch.ones(WIDTH))
    pool = nn.AdaptiveMaxPool2d(1)
    return Net(lambda m, x: m.pool((x * m.gain).view(-1, 1, 2, 2)).flatten(1), 1, gain=gain, pool=pool)


def recurrent(layer: nn.RNNBase) -> Net:
    """Reads a row as steps of one input, and uses the states after a middle step and at the end."""

    def body(module: Any, x: Tensor) -> Tensor:
        steps, last = module.layer(x.t()[..., None])
        return torch.cat([steps[1], (last[1] if isinstance(last, tuple) else last)[-1]], 1)

    return Net(body, layer.hidden_size * (2 + layer.bidirectional), layer=layer)


UNFOLD = {"optimized": "optimize=False", "folded": "do_constant_folding=False"}
OPTIMIZED = {"optimized": "optimize=False"}
CASES = {
    "tensors": Case(tensors, "plain optimized"),
    "equal-scalars": Case(
        lambda: Net(lambda m, x: x * m.a + x.tanh() * m.b, a=scalar(0.5), b=scalar(0.5)), "script", OPTIMIZED
    ),
    "unit-scalar": Case(lambda: Net(lambda m, x: x * m.a, a=scalar(1.0)), refused=OPTIMIZED),
    "merged-constant": Case(
        lambda: Net(lambda m, x: x * m.a + (0.5 * x).tanh(), a=scalar(0.5)), refused=OPTIMIZED
    ),
    "unused": Case(lambda: Net(lambda _, x: 0.5 * x, spare=linear()), "optimized"),
    "stopping": Case(
        lambda: Net(stopping, first=linear(), second=linear(), third=linear()), "plain optimized"
    ),
    "copied": Case(lambda: Copied(lambda m, x: m.first(x), first=linear()), "plain", OPTIMIZED),
    "reversed": Case(
        lambda: Reversed(lambda m, x: m.first(x), first=linear()), refused={"plain": "autograd.Function"}
    ),
    "mutated": Case(lambda: Net(centring, mean=nn.Buffer(torch.ones(WIDTH))), refused={"plain": "changes"}),
    "padding": Case(lambda: embedding(padding_idx=-2), "plain optimized", {"script": "padding_idx"}),
    "by-frequency": Case(lambda: embedding(scale_grad_by_freq=True), refused={"plain": "scale_grad_by_freq"}),
    "max-norm": Case(lambda: embedding(max_norm=1.0), refused={"optimized": "max_norm"}),
    "from-the-end": Case(
        lambda: Net(lambda m, x: m.rows[x.long() - 2].mean(1), rows=nn.Parameter(torch.randn(5, WIDTH))),
        "optimized script",
    ),
    "tied": Case(tied, "plain", UNFOLD),
    "mixture": Case(
        lambda: Net(lambda m, x: x * m.mix.softmax(0), mix=nn.Parameter(torch.randn(WIDTH))), "plain", UNFOLD
    ),
    "parts": Case(lambda: Net(parts, 6, first=linear()), "plain"),
    "batch-norm": Case(normalized, refused=OPTIMIZED),
    "cumulative": Case(lambda: normalized(momentum=None), refused={"script": "momentum=None"}),
    "untracked": Case(lambda: normalized(track_running_stats=False), "plain"),
    "not-affine": Case(
        lambda: Net(lambda m, x: m.norm(x), norm=nn.BatchNorm1d(WIDTH, affine=False)), "optimized"
    ),
    "two-norms": Case(two_norms, "plain"),
    "convolutions": Case(convolutions, "plain folded"),
    "image-norms": Case(image_norms, "optimized script"),
    "image-batch-norm": Case(
        lambda: on_images(3, nn.Conv2d(2, 3, 2, padding=1), nn.BatchNorm2d(3), nn.ReLU(), nn.AdaptiveAvgPool2d(1)),
        "plain",
        UNFOLD,
    ),
    "tied-maxima": Case(tied_maxima, "plain"),
    "divisor": Case(
        lambda: on_images(12, nn.AvgPool2d(2, divisor_override=3)), refused={"optimized": "divisor_override"}
    ),
    "tracked-instances": Case(
        lambda: on_images(60, nn.InstanceNorm2d(2, track_running_stats=True)),
        refused={"optimized": "track_running_stats"},
    ),
    "gru": Case(lambda: recurrent(nn.GRU(1, 3, 2, bidirectional=True)), "optimized folded"),
    "lstm": Case(lambda: recurrent(nn.LSTM(1, 3, bidirectional=True)), "plain folded"),
    "last-state": Case(
        lambda: Net(lambda m, x: m.layer(x[..., None])[1][0], layer=nn.GRU(1, WIDTH, batch_first=True)), "plain"
    ),
    "rnn": Case(lambda: recurrent(nn.RNN(1, 3, 2, "relu", bias=False)), "folded"),
    "bounds": Case(lambda: on_whole_numbers(bounds, 25), "optimized script"),
    "corners": Case(lambda: on_whole_numbers(corners, 4), "optimized"),
    "indexing": Case(lambda: of_layer(indexing, 13), "optimized script"),
    "slips": Case(lambda: of_layer(exporter_slips, 13, table=nn.Linear(4, 4, bias=False)), "script"),
    "assigning": Case(lambda: of_layer(assigning, 4), "plain script"),
    "ordering": Case(lambda: of_layer(ordering, 11), "optimized"),
    "detours": Case(lambda: of_layer(detours, 12), "plain"),
    "images": Case(lambda: of_layer(images, 58), "optimized"),
    "bags": Case(lambda: bags(None), "script"),
    "padded-bags": Case(lambda: bags(2), "optimized"),
    "scatter-mean": Case(
        lambda: of_layer(lambda _, h, ids: [h.scatter_reduce(1, ids, h, "mean")], 4),
        refused={"optimized": "scatter_reduce"},
    ),
    "tails": Case(lambda: on_whole_numbers(tails, 12), "optimized"),
}


def export(net: nn.Module, x: Tensor, path: Path, options: dict[str, Any]) -> None:
    if options.get("dynamo", True):
        options = options | {"dynamic_shapes": ({0: torch.export.Dim.DYNAMIC},), "external_data": False}
    else:
        options = options | {"dynamic_axes": {"x": {0: "batch"}}}
    torch.onnx.export(net, (x[:5],), path, input_names=["x"], **options)
    model = onnx.load(path)
    trim_notes(model.graph)
    onnx.save(model, path)


def trim_notes(graph: onnx.GraphProto) -> None:
    for node in graph.node:
        kept = [entry for entry in node.metadata_props if entry.key.endswith(NOTES)]
        for entry in kept:  # stack traces hold local paths
            entry.value = re.sub(r'File "[^"]*/', 'File "', entry.value)
        del node.metadata_props[:]
        node.metadata_props.extend(kept)
        for attribute in node.attribute:
            if attribute.HasField("g"):
                trim_notes(attribute.g)


def losses(net: nn.Module, x: Tensor, label: Tensor) -> list[float]:
    """Those of each update, and then that in evaluation mode."""
    optimizer, found = torch.optim.SGD(net.parameters(), RATE), []
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = functional.cross_entropy(net(x), label)
        loss.backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        found.append(loss.item())
    return [*found, functional.cross_entropy(net.eval()(x), label).item()]


def main() -> None:
    torch.manual_seed(0)
    x = torch.randint(5, (ROWS, WIDTH)).float()
    x[:4, :2] = 2  # for a norm of zeros
    label = (x[:, 0] > x[:, 3]).long()
    ROOT.mkdir(exist_ok=True)
    save_file({"x": x, "label": label}, ROOT / "data.safetensors")
    expected: dict[str, object] = json.loads((ROOT / "cases.json").read_text()) if sys.argv[1:] else {}
    for name in sys.argv[1:] or CASES:
        case = CASES[name]
        for exporter in [*case.trains.split(), *case.refused]:
            file = f"{name}-{exporter}.onnx"
            torch.manual_seed(0)
            export(case.make(), x, ROOT / file, EXPORTERS[exporter])
            torch.manual_seed(0)
            expected[file] = case.refused.get(exporter) or losses(case.make(), x, label)
    lines = ",\n".join(f" {json.dumps(file)}: {json.dumps(value)}" for file, value in expected.items())
    (ROOT / "cases.json").write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    main()
