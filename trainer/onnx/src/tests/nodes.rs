//! The ONNX project's node tests, for every supported op.
//!
//! Each case runs with its inputs as constants, as one row of a batch, and with the batch on axis 0.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, bail};
use oarlock_engine::{DType, Feed, Runtime, Tensor, VarType};
use prost::Message;

use super::repository;
use crate::lower::{Batch, Lowering, OPS};
use crate::reading::Reading;
use crate::{file, proto, survey};

/// The inputs that give shapes, axes, weights and the like, from this position on. They cannot have rows.
const SETTINGS: &[(&str, usize)] = &[
    ("ConstantOfShape", 0),
    ("Conv", 1),
    ("Dropout", 1),
    ("Expand", 1),
    ("GRU", 1),
    ("If", 0),
    ("LSTM", 1),
    ("RNN", 1),
    ("Col2Im", 1),
    ("Cum", 1),
    ("NonZero", 0),
    ("OneHot", 1),
    ("Pad", 1),
    ("Range", 0),
    ("Reduce", 1),
    ("Reshape", 1),
    ("Resize", 1),
    ("Slice", 1),
    ("Split", 1),
    ("Squeeze", 1),
    ("Tile", 1),
    ("TopK", 1),
    ("Trilu", 1),
    ("Unsqueeze", 1),
];

struct Case {
    model: proto::Model,
    inputs: Vec<proto::Tensor>,
    outputs: Vec<Tensor>,
    tolerance: Vec<f64>,
}

fn read_case(folder: &Path) -> Result<Case> {
    let mut model = file::read(&folder.join("model.onnx"))?;
    // These have not changed since the old opsets that their cases name.
    if ["And", "If", "Not", "Or", "Shrink", "Xor"].contains(&&*model.graph.node[0].op_type) {
        model.opset_import[0].version = model.opset_import[0].version.max(13);
    }
    survey::survey(&model)?;
    let tensors = |kind: &str, values: &[proto::ValueInfo]| -> Result<Vec<_>> {
        let read = |(index, value): (usize, &proto::ValueInfo)| {
            let mut tensor =
                <proto::Tensor as Message>::decode(&*fs::read(folder.join(format!("{kind}_{index}.pb")))?)?;
            tensor.name.clone_from(&value.name);
            tensor.make_raw().map(|()| tensor)
        };
        values.iter().enumerate().map(read).collect()
    };
    let inputs = tensors("input", &model.graph.input)?;
    let outputs =
        tensors("output", &model.graph.output)?.iter().map(proto::Tensor::decode).collect::<Result<_>>()?;
    let tolerance =
        fs::read_to_string(folder.join("tolerance"))?.split(' ').map(|text| text.parse().unwrap()).collect();
    Ok(Case { model, inputs, outputs, tolerance })
}

fn numbers(tensor: &Tensor) -> Vec<f64> {
    fn read<T: oarlock_engine::Element>(tensor: &Tensor, number: fn(T) -> f64) -> Vec<f64> {
        tensor.as_slice().unwrap().iter().copied().map(number).collect()
    }
    match tensor.dtype() {
        DType::F32 => read::<f32>(tensor, f64::from),
        DType::I32 => read::<i32>(tensor, f64::from),
        DType::I64 => read(tensor, |value: i64| value as f64),
        _ => read::<u8>(tensor, f64::from),
    }
}

/// An error is a refusal; a wrong result panics.
fn run(name: &str, case: &Case, batch: Option<Batch>) -> Result<()> {
    let mut graph = case.model.graph.clone();
    let op = graph.node.last().unwrap().op_type.clone();
    let data = SETTINGS.iter().find(|entry| op.starts_with(entry.0)).map_or(usize::MAX, |entry| entry.1);
    let mut runtime = Runtime::builder().cpu_places(2).threads(1).build()?;
    let mut program = runtime.program();
    let mut fed = Vec::new();
    let mut rows = 0;
    for (position, input) in case.inputs.iter().enumerate() {
        let (shape, first) = (input.shape()?, &case.inputs[0].dims);
        let is_weight = (position > 0 && ["Gather", "BatchNormalization"].contains(&&*op))
            || (position > 1 && op.ends_with("Loss"));
        let tensor = match batch {
            _ if position >= data || is_weight => None,
            Some(Batch::OneRow) => {
                let dims = [&[3], &input.dims[..]].concat();
                Some(proto::Tensor { dims, raw_data: input.raw_data.repeat(3).into(), ..input.clone() })
            }
            Some(_) if op.ends_with("Loss") => Some(input.clone()),
            Some(_) => (shape.len() == first.len() && shape.first() > Some(&1) && input.dims[0] == first[0])
                .then(|| input.clone()),
            None => None,
        };
        match tensor.map(|tensor| tensor.decode()).transpose()? {
            Some(tensor) => {
                rows = tensor.shape()[0];
                let var = program.input(&input.name, VarType::rows(tensor.dtype(), &tensor.shape()[1..]))?;
                fed.push((&input.name, var, tensor));
            }
            None => graph.initializer.push(input.clone()),
        }
    }
    if batch.is_some() && fed.is_empty() {
        bail!("nothing is fed");
    }
    let reading = Reading::default();
    let mut lowering = Lowering::new(&mut program, batch.unwrap_or(Batch::Dynamic), &reading);
    for (name, var, tensor) in &fed {
        let shape = [&[1], &tensor.shape()[1..]].concat();
        lowering.bind_input(name, *var, &shape[usize::from(batch == Some(Batch::OneRow))..])?;
    }
    let mut results = Vec::new();
    for (value, expected) in lowering.outputs(&graph, usize::MAX)?.iter().zip(&case.outputs) {
        let shape: Vec<_> =
            value.dims().iter().map(|dim| dim.size * if dim.per_row { rows } else { 1 }).collect();
        assert_eq!((value.dtype(), &shape[..]), (expected.dtype(), expected.shape()), "{name}");
        let is_batched = value.dims().iter().any(|dim| dim.per_row);
        results.push(if is_batched { lowering.as_rows(value) } else { lowering.any_var(value) }?);
    }
    let feed = fed.iter().fold(Feed::new(), |feed, (name, _, tensor)| feed.with(name, tensor));
    for (index, (&var, expected)) in results.iter().zip(&case.outputs).enumerate() {
        let (result, has_rows) = (format!("result {index}"), program.var_type(var)?.has_rows());
        program.name(var, &result)?;
        let forward = runtime.compile(&program).expect(name);
        let fetched = runtime.run(&forward, &feed, &[&result]).expect(name);
        let found = numbers(fetched.tensor(&result).expect(name));
        let expected =
            numbers(expected).repeat(if has_rows && batch == Some(Batch::OneRow) { rows } else { 1 });
        let is_close = |(&found, &expected): (&f64, &f64)| {
            found == expected
                || (found.is_nan() && expected.is_nan())
                || (found - expected).abs() <= case.tolerance[1] + case.tolerance[0] * expected.abs()
        };
        assert_eq!(found.len(), expected.len(), "{name}");
        assert_eq!(found.iter().zip(&expected).find(|&pair| !is_close(pair)), None, "{name}");
    }
    Ok(())
}

#[test]
fn the_node_tests_pass() {
    let folder = tempfile::tempdir().unwrap();
    let mut python = Command::new(repository("target/python/bin/python"));
    python.arg(repository("tests/onnx_node_cases.py")).arg(folder.path()).args(OPS.iter().map(|op| op.name));
    assert!(python.status().expect("run scripts/test once, which installs Python's packages").success());

    let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
    let mut count = |outcome| *counts.entry(outcome).or_default() += 1;
    for entry in fs::read_dir(folder.path()).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        if name.starts_with("test_training_dropout") && !name.contains("zero_ratio") {
            count("NumPy's random mask");
            continue;
        }
        let case = match read_case(&entry.path()).and_then(|case| run(&name, &case, None).map(|()| case)) {
            Ok(case) => case,
            Err(error) => {
                count(refusal(&name, &error));
                continue;
            }
        };
        count("passes");
        match run(&name, &case, Some(Batch::OneRow)) {
            Ok(()) => count("passes as a row"),
            Err(error) => count(refusal(&name, &error)),
        }
        // Many of these mix rows, or spell their number out.
        if run(&name, &case, Some(Batch::Dynamic)).is_ok() {
            count("passes as a batch");
        }
    }
    // `docs/onnx.md` gives these.
    let expected = [
        ("passes", 778),
        ("passes as a row", 770),
        ("only on constants", 8),
        ("passes as a batch", 508),
        ("dtype", 288),
        ("Attention's options", 48),
        ("images with 3 axes", 11),
        ("MaxPool's indices", 2),
        ("LSTM's peepholes", 1),
        ("NumPy's random mask", 4),
        ("BatchNormalization's statistics", 2),
        ("Resize's options", 12),
        ("opset before 13", 2),
    ];
    assert_eq!(counts, BTreeMap::from(expected));
}

/// Which of the documented refusals this is.
fn refusal(name: &str, error: &anyhow::Error) -> &'static str {
    let kinds = [
        ("the dtype", "dtype"),
        ("the attribute \"to\"", "dtype"),
        ("only tensors", "dtype"),
        ("the op Optional", "dtype"),
        ("opset", "opset before 13"),
        ("Attention", "Attention's options"),
        ("only images with 1 or 2 axes", "images with 3 axes"),
        ("MaxPool: reading its output", "MaxPool's indices"),
        ("peepholes", "LSTM's peepholes"),
        ("Resize", "Resize's options"),
        ("BatchNormalization: reading its output", "BatchNormalization's statistics"),
        ("nothing is fed", "only on constants"),
    ];
    let message = format!("{error:#}");
    kinds.iter().find(|kind| message.contains(kind.0)).unwrap_or_else(|| panic!("{name}: {message}")).1
}
