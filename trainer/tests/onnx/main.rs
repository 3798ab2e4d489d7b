//! Imported models, their data, and exports.

mod closing;
#[path = "../common/mod.rs"]
mod common;
mod fashion;
mod ids;
mod indexing;
mod losses;
mod modules;
mod recurrent;
mod refusals;
mod runs;
mod serving;
mod table;
mod tensors;

use std::fs;
use std::path::{Path, PathBuf};

use common::Scratch;

fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// With a reference case's model as `model.onnx`, and its data as `data.safetensors`.
fn with_case(name: &str) -> Scratch {
    let (scratch, cases) = (Scratch::new(), repository("tests/reference/cases"));
    fs::copy(cases.join(name).join("model.onnx"), scratch.path("model.onnx")).unwrap();
    fs::copy(cases.join("fields.safetensors"), scratch.path("data.safetensors")).unwrap();
    scratch
}

/// Writes models, given in ONNX's text form. An initializer written `{}` gets random values.
fn write_models(scratch: &Scratch, models: &[(&str, &str)]) {
    const PROGRAM: &str = "
import re, sys, numpy as np, onnx, onnx.parser
random = np.random.default_rng(0)
def fill(found):
    count = int(np.prod([int(size) for size in found[1].split(',')]))
    return found[0][:-1] + ','.join(f'{x:.3f}' for x in random.normal(0, 0.5, count)) + '}'
for name, text in zip(sys.argv[1::2], sys.argv[2::2]):
    text = re.sub(r'float\\[([0-9,]+)\\] \\w+ = \\{\\}', fill, text)
    header = '' if text.startswith('<') else '<ir_version: 9, opset_import: [\"\": 18], doc_string: \"kept\">'
    onnx.save(onnx.parser.parse_model(header + text), name)
";
    scratch.python(PROGRAM, &models.iter().flat_map(|model| [model.0, model.1]).collect::<Vec<_>>());
}
