"""Writes the ONNX cases on `fields.safetensors`. Usage: make_onnx.py (see README.md)"""

import copy
import json
from pathlib import Path

import onnx
import onnx_models as models
import torch
from make import LOSSES, Recipe, train
from safetensors.torch import save_file
from torch import Tensor, nn

ROOT = Path(__file__).parent / "cases"
RECIPE = Recipe("sgd", 0.1, 32, epochs=2, momentum=0.9, loss="bce")


def export(net: nn.Module, inputs: dict[str, Tensor], path: Path, dynamo: bool, **options: object) -> None:
    """The options are `rows` for a fixed batch, `external`, and those of `torch.onnx.export`."""
    rows, external = options.pop("rows", None), options.pop("external", False)
    if rows is None and dynamo:
        options["dynamic_shapes"] = tuple({0: torch.export.Dim.DYNAMIC} for _ in inputs)
    elif rows is None:
        options["dynamic_axes"] = {name: {0: "batch"} for name in inputs}
    sample = tuple(x[: rows or 5] for x in inputs.values())
    torch.onnx.export(
        net.eval(), sample, path, input_names=list(inputs), dynamo=dynamo, external_data=False, **options
    )
    model = onnx.load(path)
    for node in model.graph.node:  # stack traces hold local paths
        kept = [entry for entry in node.metadata_props if entry.key == "pkg.torch.onnx.fx_node"]
        del node.metadata_props[:]
        node.metadata_props.extend(kept)
    path.with_suffix(".onnx.data").unlink(missing_ok=True)
    onnx.save(model, path, save_as_external_data=external, location="model.onnx.data", size_threshold=100)


def write_case(name: str, net: nn.Module, data: dict[str, Tensor], dynamo: bool, **options: object) -> None:
    folder = ROOT / f"onnx-{name}-{'dynamo' if dynamo else 'script'}"
    folder.mkdir(exist_ok=True)
    inputs = {"ids": data["ids"], "dense": data["dense"]}
    export(net, inputs, folder / "model.onnx", dynamo, **options)
    net = copy.deepcopy(net).double().train()
    losses = train(net, list(inputs.values()), data["label"], RECIPE)
    final = LOSSES[RECIPE.loss](net.eval()(data["ids"], data["dense"].double()), data["label"])
    flags = ["--data", "../fields.safetensors", "--model", "model.onnx", *RECIPE.flags()]
    case = {"flags": flags, "losses": losses, "final_loss": final.item()}
    (folder / "case.json").write_text(json.dumps(case) + "\n")


def main() -> None:
    torch.manual_seed(0)
    rows = 130  # the last batch leaves one of three places without a row
    ids = torch.stack([torch.randperm(models.IDS)[: models.FIELDS] for _ in range(rows)])
    dense = torch.randn(rows, models.DENSE)
    data = {"ids": ids, "dense": dense, "label": ((ids[:, 0] % 2) + dense[:, 0] > 0.5).long()}
    save_file(data, ROOT / "fields.safetensors")
    for dynamo in (True, False):
        write_case("dcn", models.Dcn(), data, dynamo, opset_version=18 if dynamo else 13)
        write_case("dlrm", models.Dlrm(), data, dynamo)
        write_case("two-tower", models.TwoTower(), data, dynamo)
        write_case("attention", models.Attention(), data, dynamo)
        write_case("batch-norm", models.Normalized(), data, dynamo)
        # Folding constants would turn the transposed weights into copies.
        unfolded = {"optimize": False} if dynamo else {"do_constant_folding": False}
        write_case("shared", models.Shared(), data, dynamo, **unfolded)
        write_case("external", models.Dcn(), data, dynamo, external=True, rows=1 if dynamo else 5)
    write_case("fixed-batch", models.Attention(), data, True, rows=3, opset_version=23, optimize=False)
    write_case("fixed-batch", models.Attention(), data, False, rows=1, opset_version=14)


if __name__ == "__main__":
    main()
