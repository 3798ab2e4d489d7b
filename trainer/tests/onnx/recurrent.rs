//! What the ONNX project's node tests leave out of recurrent layers, against ONNX Runtime.

use crate::common::{Scratch, number};
use crate::write_models;

const RAGGED: &str = "ragged (float[batch, 4, 2] x) => (float[batch, 18] y)
    <float[2,12,2] w = {}, float[2,12,3] r = {}, float[2,24] b = {}, int64[2] inner = {1, 2}, int64[1] first = {0},
     float[1] scale = {1.5}, float most = {4}, float least = {1}> {
    spread = ReduceL2 <keepdims = 0> (x, inner)
    bounded = Clip (spread, least, most)
    lengths = Cast <to = 6> (bounded)
    steps = Transpose <perm = [1, 0, 2]> (x)
    all, hidden, memory = LSTM <direction = \"bidirectional\", hidden_size = 3> (steps, w, r, b, lengths)
    total = ReduceSum <keepdims = 0> (all, first)
    joined = Concat <axis = 0> (total, hidden, memory)
    by_row = Transpose <perm = [1, 0, 2]> (joined)
    flat = Flatten (by_row)
    y = Mul (flat, scale)
}";

/// Its initial state has the zeros of 6 rows, so its export must not claim to take any batch.
const FIXED: &str = "fixed (float[6, 4, 2] x) => (float[6, 3] y)
    <float[1,9,2] w = {}, float[1,9,3] r = {}, int64[3] shape = {1, 6, 3}, int64[1] first = {0}> {
    zeros = ConstantOfShape (shape)
    steps = Transpose <perm = [1, 0, 2]> (x)
    all, last = GRU <direction = \"reverse\", hidden_size = 3> (steps, w, r, \"\", \"\", zeros)
    y = Squeeze (last, first)
}";

const DATA: &str = "import json, numpy as np
x, label = np.random.default_rng(0).normal(size=(6, 4, 2)).astype('f4'), np.arange(6) % 3
x *= np.linspace(0.2, 2, 6, dtype='f4')[:, None, None]
header = json.dumps({
    'label': {'dtype': 'I64', 'shape': [6], 'data_offsets': [0, 48]},
    'x': {'dtype': 'F32', 'shape': [6, 4, 2], 'data_offsets': [48, 240]},
}).encode()
open('data.safetensors', 'wb').write(len(header).to_bytes(8, 'little') + header + label.tobytes() + x.tobytes())
";

const SERVE: &str = "import onnxruntime
session = onnxruntime.InferenceSession('run/model.onnx')
y = session.run(None, {'x': x})[0].astype(float)
print(session.get_inputs()[0].shape[0], np.mean(np.log(np.exp(y).sum(1)) - y[np.arange(6), label]))";

#[test]
fn lengths_and_states_for_one_batch_size_train_and_serve() {
    let scratch = Scratch::new();
    write_models(&scratch, &[("ragged.onnx", RAGGED), ("fixed.onnx", FIXED)]);
    scratch.python(DATA, &[]);
    for (model, batch) in [("ragged.onnx", "batch"), ("fixed.onnx", "6")] {
        let options = "--batch 5 --places 2 --epochs 3 --out run --overwrite --eval-data data.safetensors";
        let summary = scratch.summary(&format!("train --model {model} --data data.safetensors {options}"));
        let served = scratch.python(&[DATA, SERVE].concat(), &[]);
        let (rows, loss) = served.trim().split_once(' ').unwrap();
        assert_eq!(rows, batch);
        assert!((loss.parse::<f64>().unwrap() - number(&summary["eval"]["loss"])).abs() < 1e-5, "{model}");
    }
}
