//! Runs the real binary in a scratch folder.

// Each test binary uses a part of this.
#![allow(dead_code)]

pub mod running;

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use flate2::Compression;
use flate2::write::GzEncoder;
use safetensors::SafeTensors;
use serde_json::Value;
use tempfile::TempDir;

pub struct Scratch(TempDir);

pub struct Finished {
    pub stdout: String,
    pub stderr: String,
}

impl Scratch {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// With `data.csv`, which holds [`points`].
    pub fn with_points() -> Self {
        let scratch = Self::new();
        scratch.write("data.csv", points());
        scratch
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn bytes(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn text(&self, name: &str) -> String {
        String::from_utf8(self.bytes(name)).unwrap()
    }

    pub fn command(&self, words: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_oarlock"));
        command.args(words.split_whitespace()).current_dir(self.0.path());
        command
    }

    /// Runs a Python program here, with the packages of `tests/requirements.txt`, and gives what it prints.
    #[track_caller]
    pub fn python(&self, program: &str, arguments: &[&str]) -> String {
        finish(python().arg("-c").arg(program).args(arguments).current_dir(self.0.path()), 0).stdout
    }

    #[track_caller]
    pub fn succeeds(&self, words: &str) -> Finished {
        finish(&mut self.command(words), 0)
    }

    #[track_caller]
    pub fn summary(&self, words: &str) -> Value {
        serde_json::from_str(self.succeeds(&format!("{words} --json")).stdout.lines().last().unwrap())
            .unwrap()
    }

    /// Expects this exit code, and a message with every one of `parts`.
    #[track_caller]
    pub fn fails(&self, words: &str, code: i32, parts: &[&str]) {
        let stderr = finish(&mut self.command(words), code).stderr;
        for part in parts {
            assert!(stderr.contains(part), "`{words}` should say {part:?}, but said:\n{stderr}");
        }
    }

    /// The lines of a run's metrics that are of updates.
    pub fn steps(&self, run: &str) -> Vec<Value> {
        self.text(&format!("{run}/metrics.jsonl"))
            .lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap())
            .filter(|line| line.get("step").is_some())
            .collect()
    }

    pub fn losses(&self, run: &str) -> Vec<f64> {
        self.steps(run).iter().map(|step| number(&step["loss"])).collect()
    }

    /// Trains into a throwaway run, and gives the bytes of its weights.
    #[track_caller]
    pub fn trained_weights(&self, options: &str) -> Vec<u8> {
        self.succeeds(&format!("train --out latest --overwrite {options}"));
        self.bytes("latest/weights.safetensors")
    }
}

/// The Python that `scripts/test` installs `tests/requirements.txt` for.
#[track_caller]
pub fn python() -> Command {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/python/bin/python");
    assert!(path.exists(), "{} is missing: run scripts/test once, which installs it", path.display());
    Command::new(path)
}

#[track_caller]
pub fn finish(command: &mut Command, code: i32) -> Finished {
    let output = command.output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(output.status.code(), Some(code), "{command:?} said:\n{stderr}");
    Finished { stdout, stderr }
}

#[track_caller]
pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}

#[track_caller]
pub fn assert_close(found: f64, expected: f64) {
    assert!((found - expected).abs() <= 1e-5 * expected.abs().max(1.0), "found {found}, expected {expected}");
}

/// 60 rows of `a,b,label`, in which the label says whether `a` is above `b`.
pub fn points() -> String {
    let rows = (0..60).map(|row| {
        let (a, b) = (f64::from(row * 7 % 11) - 4.5, f64::from(row * 5 % 13) - 5.25);
        format!("{a},{b},{}\n", u8::from(a > b))
    });
    format!("a,b,label\n{}", rows.collect::<String>())
}

pub fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

pub fn read_weights(path: &Path) -> BTreeMap<String, Vec<f64>> {
    let bytes = fs::read(path).unwrap();
    let values =
        |data: &[u8]| data.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes).into()).collect();
    let file = SafeTensors::deserialize(&bytes).unwrap();
    file.iter().map(|(name, tensor)| (name.to_owned(), values(tensor.data()))).collect()
}

/// A safetensors file of (name, shape, values).
pub fn weights_file(tensors: &[(&str, &[usize], &[f32])]) -> Vec<u8> {
    let bytes = |values: &[f32]| values.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<_>>();
    let data: Vec<_> = tensors.iter().map(|tensor| bytes(tensor.2)).collect();
    let views = tensors.iter().zip(&data).map(|(&(name, shape, _), data)| {
        (name, safetensors::tensor::TensorView::new(safetensors::Dtype::F32, shape.to_vec(), data).unwrap())
    });
    safetensors::serialize(views, None).unwrap()
}

/// These rows of an endless click log: `user,tags,price,label`. Some have no tags, and some several.
pub fn clicks(rows: std::ops::Range<u64>) -> String {
    let row = |row: u64| {
        let bits = xxhash_rust::xxh3::xxh3_64(&row.to_le_bytes());
        let (user, price) = (bits % (20 + row / 10), (bits >> 16) % 9);
        let tags: Vec<_> =
            (0..(bits >> 24) % 3).map(|tag| format!("t{}", (bits >> (28 + 4 * tag)) % 7)).collect();
        format!(
            "u{user},{},{price},{}\n",
            tags.join("|"),
            u8::from(user % 3 * 4 + (bits >> 40) % 5 > price + 2)
        )
    };
    format!("user,tags,price,label\n{}", rows.map(row).collect::<String>())
}
