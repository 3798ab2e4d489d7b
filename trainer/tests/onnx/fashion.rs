//! The example of a convolutional network, on a few images that it can tell apart at once.

use std::fs;

use crate::common::{Scratch, finish, number, python};
use crate::repository;

/// An IDX file of bytes.
fn idx(shape: &[u32], values: impl Iterator<Item = u8>) -> Vec<u8> {
    let sizes = shape.iter().flat_map(|size| size.to_be_bytes());
    [0, 0, 8, shape.len() as u8].into_iter().chain(sizes).chain(values).collect()
}

#[test]
fn the_convolutional_example_learns_and_serves() {
    let scratch = Scratch::new();
    finish(python().arg(repository("examples/fashion_mnist.py")).arg(scratch.path("fashion.onnx")), 0);
    fs::create_dir(scratch.path("images")).unwrap();
    for (split, rows, seed) in [("train", 40, 1), ("t10k", 10, 2)] {
        // A class is a bright band at its own height, over some noise.
        let pixel =
            |at: u32| if at % 784 / 28 / 3 == at / 784 % 10 { 255 } else { (at * at % 61 * seed % 40) as u8 };
        scratch.write(
            &format!("images/{split}-images-idx3-ubyte"),
            idx(&[rows, 28, 28], (0..rows * 784).map(pixel)),
        );
        scratch.write(
            &format!("images/{split}-labels-idx1-ubyte"),
            idx(&[rows], (0..rows).map(|row| row as u8 % 10)),
        );
    }
    let options = "--batch 10 --lr 0.001 --lr-schedule cosine --epochs 4";
    let summary = scratch.summary(&format!("train --model fashion.onnx --data images --out run {options}"));
    assert_eq!(number(&summary["eval"]["accuracy"]), 1.0);

    let program = "import numpy as np, onnxruntime
pixels = np.fromfile('images/t10k-images-idx3-ubyte', np.uint8, offset=16).reshape(-1, 1, 28, 28)
scores = onnxruntime.InferenceSession('run/model.onnx').run(None, {'image': pixels.astype(np.float32)})[0]
print(np.mean(np.log(np.exp(scores.astype(float)).sum(1)) - scores.diagonal()))";
    let served: f64 = scratch.python(program, &[]).trim().parse().unwrap();
    assert!((served - number(&summary["eval"]["loss"])).abs() < 1e-4, "{served} in {summary}");
}
