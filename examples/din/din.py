"""Writes din.onnx: a Deep Interest Network (Zhou and others, 2018) on Oarlock's sparse table.

The module holds no embeddings. Oarlock fills each input by its name, and trains the rows that it gives.
"""

import re
from pathlib import Path

import torch
from torch import Tensor, nn

# A row of the table is one linear weight, and then an embedding of 8.
ROW = 1 + 8
HISTORY = 10


class Din(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention = nn.Sequential(nn.Linear(8 * ROW, 16), nn.PReLU(), nn.Linear(16, 1))
        self.top = nn.Sequential(nn.Linear(7 * ROW + 1, 32), nn.PReLU(), nn.Linear(32, 1))

    def forward(
        self, dense: Tensor, pooled: Tensor, seen_items: Tensor, seen_kinds: Tensor, seen_items_mask: Tensor
    ) -> Tensor:
        # The pooled slots come in the log's order: user, item, kind.
        shown = pooled[:, 1:].flatten(1)
        seen = torch.cat([seen_items, seen_kinds], 2)
        query = shown[:, None].expand_as(seen)
        relevance = self.attention(torch.cat([query, seen, query - seen, query * seen], 2))
        interest = (seen * relevance * seen_items_mask[:, :, None]).sum(1)
        return self.top(torch.cat([pooled.flatten(1), interest, interest * shown, dense], 1))


def main() -> None:
    torch.manual_seed(0)
    sample = {
        "dense": torch.zeros(4, 1),
        "pooled": torch.zeros(4, 3, ROW),
        "seen_items": torch.zeros(4, HISTORY, ROW),
        "seen_kinds": torch.zeros(4, HISTORY, ROW),
        "seen_items_mask": torch.ones(4, HISTORY, dtype=torch.bool),
    }
    program = torch.onnx.export(
        Din(),
        tuple(sample.values()),
        input_names=list(sample),
        output_names=["logit"],
        dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}] * len(sample),
        optimize=False,
    )
    assert program is not None
    for node in program.model.graph.all_nodes():  # stack traces hold local paths
        for key, note in node.metadata_props.items():
            node.metadata_props[key] = re.sub(r'File "[^"]*/', 'File "', note)
    program.save(Path(__file__).with_name("din.onnx"), external_data=False)


if __name__ == "__main__":
    main()
