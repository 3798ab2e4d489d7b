//! Data in safetensors files.

use safetensors::Dtype;
use safetensors::tensor::TensorView;

use crate::common::{Scratch, assert_close, gzip, number};
use crate::write_models;

type Entry = (&'static str, Dtype, Vec<usize>, Vec<u8>);

fn floats(name: &'static str, shape: &[usize], values: &[f32]) -> Entry {
    (name, Dtype::F32, shape.to_vec(), values.iter().flat_map(|value| value.to_le_bytes()).collect())
}

fn bytes(name: &'static str, shape: &[usize], values: &[u8]) -> Entry {
    (name, Dtype::U8, shape.to_vec(), values.to_vec())
}

fn file(entries: &[Entry]) -> Vec<u8> {
    let views = entries
        .iter()
        .map(|(name, dtype, shape, data)| (name, TensorView::new(*dtype, shape.clone(), data).unwrap()));
    safetensors::serialize(views, None).unwrap()
}

/// Three rows, with one tensor replaced or added.
fn rows(changed: Entry) -> Vec<u8> {
    let mut entries = vec![
        bytes("ids", &[3, 2], &[0, 1, 2, 2, 1, 0]),
        floats("a", &[3], &[1.0, 2.0, 3.0]),
        bytes("on", &[3], &[1, 0, 1]),
        floats("b", &[3], &[0.5, 0.0, -1.0]),
        floats("label", &[3, 1], &[1.0, 1.0, 0.0]),
    ];
    entries.retain(|entry| entry.0 != changed.0);
    entries.push(changed);
    file(&entries)
}

/// The output is the sum of the ids' entries, plus `a` or `b`.
fn with_model() -> Scratch {
    let scratch = Scratch::new();
    let model = "g (int32[n,k] ids, float[n] a, bool[n] on, float[n] b, float[n] unused) => (float[n] y)
        <float[3] table = {1, 10, 100}, int64[1] one = {1}> {
            v = Gather(table, ids) s = ReduceSum<keepdims = 0>(v, one) c = Where(on, a, b) y = Add(s, c) }";
    write_models(&scratch, &[("m.onnx", model)]);
    scratch
}

#[test]
fn inputs_go_to_the_model_by_name_with_their_weights() {
    let scratch = with_model();
    let data = rows(floats("w", &[3], &[1.0, 0.0, 3.0]));
    scratch.write("parts/1.safetensors", &data);
    scratch.write("parts/2.safetensors.gz", gzip(&data));
    scratch.write("plain.safetensors", rows(floats("other", &[1], &[0.0])));
    scratch.succeeds("train --model m.onnx --data parts --weight w --loss mse --lr 0 --steps 1 --out run");
    assert_close(scratch.losses("run")[0], (11.0 * 11.0 + 3.0 * 14.0 * 14.0) / 4.0);
    scratch.succeeds("predict run --data parts --out out.csv");
    assert_eq!(scratch.text("out.csv"), format!("prediction\n{}", "12.0\n200.0\n14.0\n".repeat(2)));
    let unweighted = scratch.summary("eval run --data plain.safetensors");
    assert_close(number(&unweighted["eval"]["loss"]), (11.0 * 11.0 + 199.0 * 199.0 + 14.0 * 14.0) / 3.0);

    scratch.write(
        "x.safetensors",
        file(&[floats("x", &[2, 1, 2], &[0.0, 1.0, 1.0, 0.0]), bytes("label", &[2], &[0, 1])]),
    );
    let summary = scratch
        .summary("train --data x.safetensors --eval-data x.safetensors --lr 0.01 --model mlp:8 --epochs 99");
    assert_eq!(summary["eval"]["accuracy"], 1.0);
}

#[test]
fn bad_tensors_are_named() {
    let scratch = with_model();
    let good = rows(floats("w", &[3], &[1.0, -1.0, 1.0]));
    for (data, options, code, parts) in [
        (good[..good.len() - 1].to_vec(), "", 1, &["d.safetensors", "truncated"][..]),
        (file(&[bytes("ids", &[1, 2], &[0, 0])]), "", 1, &["expected a tensor \"a\""]),
        (rows(floats("a", &[2], &[1.0, 2.0])), "", 1, &["\"a\"", "2 rows"]),
        (rows(floats("a", &[3, 2], &[0.0; 6])), "", 1, &["\"a\"", "[3, 2]"]),
        (rows(floats("b", &[3], &[0.0, f32::NAN, 0.0])), "", 1, &["\"b\"", "row 2", "NaN"]),
        (rows(floats("ids", &[3, 2], &[0.0; 6])), "", 1, &["\"ids\"", "whole numbers"]),
        (rows(bytes("ids", &[3, 1], &[0, 9, 0])), "", 1, &["9", "3"]),
        (rows(bytes("on", &[3], &[0, 1, 2])), "", 1, &["\"on\"", "row 3"]),
        (rows(floats("label", &[3], &[0.0, 1.0, 2.5])), "", 1, &["row 3", "--loss mse"]),
        (good.clone(), "--weight w", 1, &["row 2", "weight"]),
        (good.clone(), "--weight v", 1, &["expected a tensor \"v\""]),
        (good.clone(), "--scale log", 2, &["--scale"]),
        (good.clone(), "--ignore a", 2, &["--ignore"]),
    ] {
        scratch.write("d.safetensors", data);
        scratch.fails(&format!("train --model m.onnx --data d.safetensors --steps 1 {options}"), code, parts);
    }
    scratch.fails("train --data d.safetensors", 1, &["an mlp reads one tensor"]);
}
