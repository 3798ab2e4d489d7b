//! The `oarlock` commands in the manual's shell blocks.

use std::fs;
use std::path::Path;

pub struct Example {
    /// Whether `oarlock` is the first word, with no launcher or variable before it.
    pub stands_alone: bool,
    /// What follows `oarlock`.
    pub arguments: Vec<String>,
}

/// Each page's name, and its commands in order.
pub fn pages() -> Vec<(String, Vec<Example>)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let entries = root.read_dir().unwrap().chain(root.join("docs").read_dir().unwrap());
    let paths = entries.map(|entry| entry.unwrap().path());
    let page = |path: std::path::PathBuf| {
        let text = fs::read_to_string(&path).unwrap();
        let blocks = text.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
        let blocks = blocks.filter(|block| ["sh", "bash", "shell"].contains(&block.0));
        (path.display().to_string(), blocks.flat_map(|block| commands(block.1)).collect())
    };
    paths.filter(|path| path.extension() == Some("md".as_ref())).map(page).collect()
}

pub fn commands(script: &str) -> Vec<Example> {
    let script = script.replace("\\\n", " ");
    let lines = script.lines().filter(|line| line.contains("oarlock ") || line.starts_with("cargo run"));
    let command = |line: &str| {
        let line = line.replace("cargo run --release -- ", "oarlock ");
        let words = shlex::split(&line).unwrap_or_else(|| panic!("bad quoting in: {line}"));
        let start = words.iter().position(|word| word == "oarlock").filter(|_| words[0] != "cargo")?;
        let arguments = words[start + 1..].iter().take_while(|word| !word.starts_with(['>', '|', '&', ';']));
        Some(Example { stands_alone: start == 0, arguments: arguments.cloned().collect() })
    };
    lines.filter_map(command).filter(|example| !example.arguments.is_empty()).collect()
}
