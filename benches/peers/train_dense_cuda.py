"""Dense training in PyTorch on a GPU, on the generated rows of `measure cuda`.

Usage: train_dense_cuda.py [FILE]. FILE holds the output of `measure cuda`, to compare with.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

import common
from common import BATCH, MODELS, MOMENTUM
from train_dense import network

Step = Callable[[Tensor, Tensor], Tensor]

ROWS, FEATURES, CLASSES = 8192, 784, 10
LEARNING_RATE = 0.01
WINDOW, WINDOWS = 500, 9
# How many times as fast as each peer Oarlock aims to be.
TARGETS = {"torch-eager": 5.0, "torch-graph": 1.0}


def rows() -> tuple[Tensor, Tensor]:
    """Noise, with the pixels of each row's class a little brighter."""
    index = np.arange(ROWS * FEATURES, dtype=np.uint64)
    noise = (index * index * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(56)) / 256 - 0.5
    pixels = noise + (index % FEATURES % CLASSES == index // FEATURES % CLASSES)
    return torch.tensor(pixels, dtype=torch.float32).view(ROWS, FEATURES), torch.arange(ROWS) % CLASSES


def eager_step(net: nn.Module) -> Step:
    optimizer = torch.optim.SGD(net.parameters(), LEARNING_RATE, MOMENTUM, fused=True)

    def step(x: Tensor, y: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss = cross_entropy(net(x.cuda(non_blocking=True)), y.cuda(non_blocking=True))
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def graph_step(net: nn.Module) -> Step:
    """The whole step as one CUDA graph, which reads its batch from fixed buffers."""
    eager = eager_step(net)
    fixed_x = torch.zeros(BATCH, FEATURES, device="cuda")
    fixed_y = torch.arange(BATCH, device="cuda") % CLASSES
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            eager(fixed_x, fixed_y)
    torch.cuda.current_stream().wait_stream(side)
    net.zero_grad()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        loss = eager(fixed_x, fixed_y)

    def step(x: Tensor, y: Tensor) -> Tensor:
        fixed_x.copy_(x, non_blocking=True)
        fixed_y.copy_(y, non_blocking=True)
        graph.replay()
        return loss

    return step


def samples_per_second(step: Step, x: Tensor, y: Tensor) -> float:
    """The median window, after one of warm-up. Only a window's last loss is read."""
    batches = list(zip(x.split(BATCH), y.split(BATCH)))
    first, rates = float(step(*batches[0])), []
    for _ in range(1 + WINDOWS):
        start = time.perf_counter()
        for index in range(WINDOW):
            loss = step(*batches[index % len(batches)])
        last = float(loss)
        rates.append(WINDOW * BATCH / (time.perf_counter() - start))
    assert last < 0.9 * first, f"the loss went from {first} to {last}"
    return statistics.median(rates[1:])


def main() -> None:
    lines = Path(sys.argv[1]).read_text().splitlines() if sys.argv[1:] else []
    ours = {}
    for row in (json.loads(line) for line in lines if line.startswith("{")):
        ours[row["workload"], row["peer"]] = row["value"]
        common.report(**row)
    x, y = rows()
    pinned, resident = (x.pin_memory(), y.pin_memory()), (x.cuda(), y.cuda())
    peers = [
        ("torch-eager", eager_step, pinned),
        ("torch-graph", graph_step, pinned),
        ("torch-graph-resident", graph_step, resident),
    ]
    for model in MODELS:
        workload = f"cuda/{model}"
        for peer, make_step, data in peers:
            rate = samples_per_second(make_step(network(model).cuda()), *data)
            common.report(workload, peer, rate, "samples/s")
            if peer in TARGETS and (workload, "oarlock") in ours:
                ratio = ours[workload, "oarlock"] / rate
                verdict = "met" if ratio >= TARGETS[peer] else "missed"
                print(f"NOTE {model}: {ratio:.2f}x {peer}; target {TARGETS[peer]:g}x {verdict}")


if __name__ == "__main__":
    main()
