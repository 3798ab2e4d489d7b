"""The models of the ONNX cases. Those with fields read `ids` of shape [rows, 6] and `dense` of [rows, 4]."""

import torch
from torch import Tensor, nn
from torch.nn import functional

IDS, FIELDS, DENSE = 30, 6, 4


def layers(*sizes: int) -> nn.Sequential:
    stack = nn.Sequential(nn.Linear(*sizes[:2]))
    for index in range(1, len(sizes) - 1):
        stack.extend([nn.ReLU(), nn.Linear(*sizes[index : index + 2])])
    return stack


def table(width: int, ids: int = IDS) -> nn.Embedding:
    return nn.Embedding.from_pretrained(0.3 * torch.randn(ids, width), freeze=False)


class Dcn(nn.Module):
    """Cross layers of both versions, beside a deep part."""

    def __init__(self) -> None:
        super().__init__()
        width = FIELDS * 2 + DENSE
        self.embedding, self.deep, self.out = table(2), layers(width, 12, 6), nn.Linear(width + 6, 1)
        self.vector, self.shift = nn.Parameter(0.2 * torch.randn(width)), nn.Parameter(torch.zeros(width))
        self.matrix = nn.Linear(width, width)

    def forward(self, ids: Tensor, dense: Tensor) -> Tensor:
        first = torch.cat([self.embedding(ids).view(ids.size(0), -1), dense], 1)
        crossed = first * (first @ self.vector).unsqueeze(1) + self.shift + first
        crossed = first * self.matrix(crossed) + crossed
        return self.out(torch.cat([crossed, self.deep(first)], 1)).squeeze(1)


class Dlrm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tables = nn.ModuleList(table(3) for _ in range(FIELDS))
        self.bottom, self.top = layers(DENSE, 8, 3), layers(3 + FIELDS * (FIELDS + 1) // 2, 8, 1)

    def forward(self, ids: Tensor, dense: Tensor) -> Tensor:
        bottom = self.bottom(dense)
        vectors = torch.stack([bottom, *(own(ids[:, field]) for field, own in enumerate(self.tables))], 1)
        rows, columns = torch.triu_indices(FIELDS + 1, FIELDS + 1, 1)
        return self.top(torch.cat([bottom, (vectors @ vectors.transpose(1, 2))[:, rows, columns]], 1))


class TwoTower(nn.Module):
    """A history in which 0 is padding, against an item."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding, self.user, self.item = table(4), layers(8, 8, 5), layers(4 + DENSE, 8, 5)

    def forward(self, ids: Tensor, dense: Tensor) -> Tensor:
        history, item = ids.split([FIELDS - 1, 1], 1)
        seen, vectors = (history != 0).unsqueeze(2), self.embedding(history)
        mean = (vectors * seen).sum(1) / seen.sum(1).clamp(min=1)
        user = self.user(torch.cat([mean, vectors.amax(1)], 1))
        item = self.item(torch.cat([self.embedding(item[:, 0] % 7), dense], 1))
        return 3 * torch.einsum("bd,bd->b", functional.normalize(user), functional.normalize(item))


class Attention(nn.Module):
    """PyTorch's two ways of attending, with a padding mask, a class token and equal fresh layer norms."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding, self.token = table(8), nn.Parameter(torch.randn(1, 1, 8))
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)
        self.encoder = nn.TransformerEncoderLayer(8, 4, 12, dropout=0, activation="gelu", batch_first=True)
        self.out = nn.Linear(8 + DENSE, 1)

    def forward(self, ids: Tensor, dense: Tensor) -> Tensor:
        fields = self.embedding(ids)
        fields = fields + self.attention(fields, fields, fields, key_padding_mask=ids == 0)[0]
        fields = torch.cat([self.token.expand(ids.shape[0], -1, -1), fields], 1)
        return self.out(torch.cat([self.encoder(fields)[:, 0], dense], 1))


class Normalized(nn.Module):
    """Batch norm over rows, and over rows and fields."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding, self.fields = table(4), nn.BatchNorm1d(4, momentum=0.3)
        self.dense = nn.BatchNorm1d(DENSE, affine=False)
        width = FIELDS * 4 + DENSE
        self.top = nn.Sequential(nn.Linear(width, 4), nn.PReLU(4), nn.BatchNorm1d(4), nn.ELU(), nn.Linear(4, 1))

    def forward(self, ids: Tensor, dense: Tensor) -> Tensor:
        fields = self.fields(self.embedding(ids).reshape(-1, 4)).reshape(-1, FIELDS * 4)
        return self.top(torch.cat([fields, self.dense(dense)], 1))


class Shared(nn.Module):
    """A block that is used twice, and an embedding that is also a projection."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding, self.out = table(DENSE), nn.Linear(IDS, 1)
        self.block = nn.Sequential(nn.Linear(DENSE, DENSE), nn.LayerNorm(DENSE), nn.Softplus())

    def forward(self, ids: Tensor, dense: Tensor) -> Tensor:
        hidden = self.block(self.block(self.embedding(ids)).mean(1) + dense)
        return self.out(torch.tanh(functional.linear(hidden, self.embedding.weight)))
