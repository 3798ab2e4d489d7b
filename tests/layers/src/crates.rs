//! Which crate may use which.

use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

/// A crate may use those of earlier layers. Within a layer none uses another.
const LAYERS: &[&[&str]] = &[
    &["oarlock-ir", "oarlock-messages", "oarlock-product"],
    &["oarlock-ops"],
    &["oarlock-backend"],
    &["oarlock-cpu", "oarlock-rendezvous"],
    &["oarlock-exchange", "oarlock-table"],
    &["oarlock-cuda", "oarlock-gloo", "oarlock-pserver"],
    &["oarlock-engine"],
    &["oarlock-data", "oarlock-onnx"],
    &["oarlock-fit"],
    &[BINARY],
    &[PYTHON],
];

const BINARY: &str = "oarlock";
/// It is published in the wheel, and not as a crate.
const PYTHON: &str = "oarlock-python";
/// What deals with the command line, signals and the terminal. Libraries leave that to their caller.
const FOR_THE_BINARY: &[&str] = &["clap", "clap_builder", "clap_complete", "indicatif", "signal-hook"];
/// All that an embedder of the engine has to build of this workspace.
const UNDER_THE_ENGINE: &[&str] =
    &["oarlock-ir", "oarlock-ops", "oarlock-backend", "oarlock-product", "oarlock-cpu"];

/// A crate that is published.
pub struct Crate {
    /// As its manifest has it.
    pub name: String,
    /// What it needs to build, without what only its tests need.
    pub dependencies: Vec<String>,
    /// The root files of its library and its binaries.
    pub roots: Vec<PathBuf>,
}

/// The published crates of this workspace.
pub fn published() -> Vec<Crate> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["metadata", "--no-deps", "--offline", "--format-version", "1"]);
    let output = cargo.output().expect("cargo runs");
    let metadata: Value = serde_json::from_slice(&output.stdout).expect("cargo describes the workspace");
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default().into_iter();
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let describe = |package: Value| Crate {
        name: text(&package["name"]),
        dependencies: (list(&package["dependencies"]).filter(|dependency| dependency["kind"] != "dev"))
            .map(|dependency| text(&dependency["name"]))
            .collect(),
        roots: (list(&package["targets"])
            .filter(|target| ["lib", "cdylib", "bin"].iter().any(|kind| target["kind"][0] == *kind)))
        .map(|target| text(&target["src_path"]).into())
        .collect(),
    };
    let is_published = |package: &Value| package["publish"].is_null() || package["name"] == PYTHON;
    list(&metadata["packages"]).filter(is_published).map(describe).collect()
}

/// What is wrong with a crate's dependencies.
pub fn faults(Crate { name, dependencies, .. }: &Crate) -> Vec<String> {
    let layer_of = |name: &str| LAYERS.iter().position(|layer| layer.contains(&name));
    let Some(own) = layer_of(name) else { return vec![format!("{name} is in no layer")] };
    let is_allowed = |used: &str| match used.starts_with("oarlock") {
        true if name == "oarlock-engine" => UNDER_THE_ENGINE.contains(&used),
        true => layer_of(used).is_some_and(|layer| layer < own),
        false => name == BINARY || !FOR_THE_BINARY.contains(&used),
    };
    dependencies
        .iter()
        .filter(|used| !is_allowed(used))
        .map(|used| format!("{name} may not use {used}"))
        .collect()
}
