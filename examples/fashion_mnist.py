"""Writes a small convolutional network for Fashion-MNIST, with random weights.

Usage: fashion_mnist.py OUT.onnx

It needs only the packages `numpy` and `onnx`. An export of this PyTorch module trains the same way:

    nn.Sequential(
        nn.Conv2d(1, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2),
        nn.Conv2d(32, 64, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2),
        nn.Flatten(), nn.Dropout(0.25), nn.Linear(3136, 128), nn.ReLU(), nn.Linear(128, 10),
    )
"""

import math
import sys

import numpy as np
import onnx
from onnx import numpy_helper, parser

GRAPH = """
<ir_version: 9, opset_import: ["": 18]>
fashion (float[batch, 1, 28, 28] image) => (float[batch, 10] scores) <float rate = {0.25}> {
    edges = Conv <pads = [1, 1, 1, 1]> (image, first_weight, first_bias)
    active_edges = Relu (edges)
    halved = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (active_edges)
    parts = Conv <pads = [1, 1, 1, 1]> (halved, second_weight, second_bias)
    active_parts = Relu (parts)
    quartered = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (active_parts)
    features = Flatten (quartered)
    kept = Dropout (features, rate)
    hidden = Gemm <transB = 1> (kept, hidden_weight, hidden_bias)
    active_hidden = Relu (hidden)
    scores = Gemm <transB = 1> (active_hidden, out_weight, out_bias)
}
"""
WEIGHTS = {"first": (32, 1, 3, 3), "second": (64, 32, 3, 3), "hidden": (128, 64 * 7 * 7), "out": (10, 128)}


def main() -> None:
    model, random = parser.parse_model(GRAPH), np.random.default_rng(0)
    for layer, shape in WEIGHTS.items():
        # This spread keeps the size of the values from one ReLU to the next.
        weight = random.normal(0, math.sqrt(2 / math.prod(shape[1:])), shape)
        for part, values in (("weight", weight), ("bias", np.zeros(shape[0]))):
            tensor = numpy_helper.from_array(values.astype(np.float32), f"{layer}_{part}")
            model.graph.initializer.append(tensor)
    onnx.save(model, sys.argv[1])


if __name__ == "__main__":
    main()
