//! ONNX Runtime must agree with `predict`.

use crate::common::{Scratch, finish, python};
use crate::{repository, with_case, write_models};

/// Its arguments are pairs of a run and its data. It compares each with the predictions in `RUN.csv`.
const COMPARE: &str = "
import json, sys, numpy as np, onnx, onnxruntime
def tensors(path):
    raw = open(path, 'rb').read()
    start = 8 + int.from_bytes(raw[:8], 'little')
    types = {'F32': '<f4', 'I64': '<i8'}
    return {name: np.frombuffer(raw[start:][slice(*it['data_offsets'])], types[it['dtype']]).reshape(it['shape'])
            for name, it in json.loads(raw[8:start]).items()}
for run, data in zip(sys.argv[1::2], sys.argv[2::2]):
    onnx.checker.check_model(run + '/model.onnx', full_check=True)
    session = onnxruntime.InferenceSession(run + '/model.onnx')
    first = session.get_inputs()[0]
    if data.endswith('.safetensors'):
        inputs = {node.name: tensors(data)[node.name] for node in session.get_inputs()}
    else:
        is_table = data.endswith('.csv')
        raw = np.genfromtxt(data, delimiter=',')[1:, :-1] if is_table else np.fromfile(data, 'u1', offset=16)
        inputs = {first.name: raw.astype('f4').reshape(-1, *first.shape[1:])}
    rows = first.shape[0] if isinstance(first.shape[0], int) else None
    assert rows is None or 'fixed-batch' in open(run + '.options').read(), run
    logits = session.run(None, {name: x[:rows] for name, x in inputs.items()})[0].astype('f8')
    logits = logits.reshape(len(logits), -1)
    expected = np.loadtxt(run + '.csv', delimiter=',', skiprows=1, ndmin=2)
    output = json.loads(session.get_modelmeta().custom_metadata_map['oarlock.output'])
    if output == 'probabilities':
        expected = expected[:, -logits.shape[1]:]
    elif output == 'logits':
        odds = np.exp(np.hstack([0 * logits, logits]) if logits.shape[1] == 1 else logits)
        logits, expected = odds / odds.sum(1, keepdims=True), expected[:, 1:]
    assert expected.std(0).min() > 1e-4, run
    np.testing.assert_allclose(logits, expected[:rows], rtol=0, atol=1e-5, err_msg=run)
";

pub fn check_table(scratch: &Scratch, run: &str, data: &str) {
    scratch.succeeds(&format!("predict {run} --data {data} --out {run}.csv"));
    scratch.python(COMPARE, &[run, data]);
}

/// Trains with each of the options on its data, and compares all at once.
fn check(scratch: &Scratch, runs: &[(String, &str)]) {
    let mut arguments = Vec::new();
    for (index, (options, data)) in runs.iter().enumerate() {
        let (run, path) = (format!("run{index}"), data.split('/').next().unwrap());
        scratch
            .succeeds(&format!("train --data {path} --steps 6 --batch 16 --places 2 --out {run} {options}"));
        scratch.succeeds(&format!("predict {run} --data {path} --out {run}.csv"));
        scratch.write(&format!("{run}.options"), options);
        arguments.extend([run, (*data).to_owned()]);
    }
    scratch.python(COMPARE, &arguments.iter().map(String::as_str).collect::<Vec<_>>());
}

#[test]
fn imported_models() {
    let cases = ["attention", "batch-norm", "external", "fixed-batch", "two-tower"];
    let options = |case| {
        ["dynamo", "script"].map(|exporter| {
            let model = repository(&format!("tests/reference/cases/onnx-{case}-{exporter}/model.onnx"));
            (format!("--lr 0.01 --model {}", model.display()), "data.safetensors")
        })
    };
    check(&with_case("onnx-dcn-script"), &cases.into_iter().flat_map(options).collect::<Vec<_>>());
}

#[test]
fn tables_and_images_with_their_scaling() {
    let scratch = Scratch::new();
    let row = |row: i32| {
        let gappy = if row % 5 == 0 { String::new() } else { (row % 7 - 3).to_string() };
        format!("{gappy},{},{},3,{}\n", 1e6 + f64::from(row % 3), f64::from(row % 11) / -4.0, row % 3)
    };
    scratch.write("large.csv", format!("a,b,c,d,label\n{}", (0..50).map(row).collect::<String>()));
    scratch.write("small.csv", scratch.text("large.csv").replace("100000", ""));
    let header = |kind: u8, sizes: &[u8]| {
        [vec![0, 0, 8, kind], sizes.iter().flat_map(|&size| [0, 0, 0, size]).collect()].concat()
    };
    let pixels = (0..80).map(|at: u32| (at * 37 % 256) as u8);
    scratch.write("idx/train-images-idx3-ubyte", [header(3, &[20, 2, 2]), pixels.collect()].concat());
    scratch.write("idx/train-labels-idx1-ubyte", [header(1, &[20]), [0, 1].repeat(10)].concat());
    // In training mode, with an output of four classes, and a squeeze that asks for the axis's size.
    let model = r#"g (float[n,1,2,2] x) => (float[n,4] y)
        <float[4,4] w = {}, float[4] gain = {}, float[4] shift = {}, float[4] mean = {0,0,0,0},
         float[4] variance = {1,1,1,1}, int64[1] one = {1}> {
            s = Shape<start = 1, end = 2>(x)
            single = Equal(s, one)
            q = If(single) <then_branch = t () => (float[n,2,2] a) { a = Squeeze(x, one) },
                            else_branch = e () => (float[n,2,2] b) { b = Squeeze(x, one) }>
            f = Flatten(q)
            h, new_mean, new_variance = BatchNormalization<training_mode = 1>(f, gain, shift, mean, variance)
            y = MatMul(h, w)
        }"#;
    write_models(&scratch, &[("own.onnx", model)]);
    let images = "idx/train-images-idx3-ubyte";
    let runs = [
        ("--model mlp:8", "large.csv"),
        ("--model mlp:8 --scale log --positive 1 --loss bce", "large.csv"),
        ("--model mlp:8,4 --scale none --loss mse", "small.csv"),
        ("--model mlp:8", images),
        ("--model own.onnx", "large.csv"),
        ("--model own.onnx", images),
        ("--model run0/model.onnx --scale none", "large.csv"),
    ];
    check(&scratch, &runs.map(|(options, data)| (options.to_owned(), data)));
    assert_eq!(scratch.python("import onnx; print(onnx.load('run4/model.onnx').doc_string)", &[]), "kept\n");
}

#[test]
fn a_script_serves_a_ctr_model_from_its_export() {
    let scratch = Scratch::new();
    let rows = |users: usize| {
        let row = |row: usize| {
            let (price, tags) =
                (["", "1.5", "-3", "40"][row % 4], ["", "a", "a|é", "b | c|a", "NA"][row % 5]);
            format!("{price},u{},{tags},{}\n", row % users, row % 3)
        };
        format!("price,User-id,tags,label\n{}", (0..90).map(row).collect::<String>())
    };
    scratch.write("train.csv", rows(7));
    scratch.write("new.csv", rows(9));
    for options in [
        "--positive 1",
        "--positive 1 --cvm --epochs 1 --pooling mean --scale log",
        "--ignore price",
        "--loss mse",
    ] {
        let data = "--data train.csv --list-separator | --model ctr:8 --epochs 2 --batch 16";
        scratch.succeeds(&format!("train {data} --out run --overwrite {options}"));
        scratch.succeeds("export run --out export --overwrite");
        check_served(&scratch, "run", "new.csv", &["export"]);
    }
}

/// Compares `predict` with a reader that shares no code with it, which is given a base and any deltas.
pub fn check_served(scratch: &Scratch, run: &str, data: &str, exports: &[&str]) {
    scratch.succeeds(&format!("predict {run} --data {data} --out expected.csv"));
    let paths = [data].into_iter().chain(exports.iter().copied()).map(|name| scratch.path(name));
    let served = finish(python().arg(repository("tests/reference/serve_export.py")).args(paths), 0).stdout;
    let expected = scratch.text("expected.csv");
    assert_eq!(served.lines().count() + 1, scratch.text(data).lines().count());
    for (found, expected) in served.lines().zip(expected.lines().skip(1)) {
        for (found, expected) in found.rsplit(',').zip(expected.rsplit(',')) {
            let [found, expected] = [found, expected].map(|text| text.parse::<f64>().unwrap());
            assert!((found - expected).abs() < 1e-5, "{found} is not {expected}");
        }
    }
}
