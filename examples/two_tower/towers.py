"""Exports a two-tower retrieval model as `model.onnx`, beside this file. Needs torch, onnx and onnxscript.

The other items of a batch are each user's negatives. The model computes that loss itself, and also gives each
tower's vector, which `oarlock predict --output` writes.
"""

from pathlib import Path

import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional

USERS, ITEMS, WIDTH, TEMPERATURE = 300, 200, 16, 0.2


def tower(ids: int) -> nn.Module:
    table = nn.Embedding(ids, WIDTH)
    nn.init.normal_(table.weight, std=0.1)
    return nn.Sequential(table, nn.Linear(WIDTH, 2 * WIDTH), nn.ReLU(), nn.Linear(2 * WIDTH, WIDTH))


class TwoTower(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.users, self.items = tower(USERS), tower(ITEMS)

    def forward(self, user: Tensor, item: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        users = functional.normalize(self.users(user), dim=1)
        items = functional.normalize(self.items(item), dim=1)
        own = torch.arange(user.shape[0])
        # Another row with the same item is no negative.
        is_repeat = (item[:, None] == item) & (own[:, None] != own)
        scores = (users @ items.T / TEMPERATURE).masked_fill(is_repeat, float("-inf"))
        return functional.cross_entropy(scores, own), users, items


def main() -> None:
    torch.manual_seed(0)
    path, batch = Path(__file__).with_name("model.onnx"), {0: torch.export.Dim.DYNAMIC}
    torch.onnx.export(
        TwoTower(),
        (torch.arange(4), torch.arange(4)),
        path,
        input_names=["user", "item"],
        output_names=["loss", "user_vector", "item_vector"],
        dynamic_shapes=[batch, batch],
        optimize=False,
        external_data=False,
    )
    # The file is kept in the repository, and stack traces hold this machine's paths.
    model = onnx.load(path)
    for node in model.graph.node:
        kept = [entry for entry in node.metadata_props if entry.key.endswith("fx_node")]
        del node.metadata_props[:]
        node.metadata_props.extend(kept)
    onnx.save(model, path)


if __name__ == "__main__":
    main()
