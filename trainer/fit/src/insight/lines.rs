//! Reads `metrics.jsonl`, from which the report and TensorBoard's files are made.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Context, Result};
use oarlock_messages::{cannot, counted, note};
use serde::Deserialize;
use serde_json::Value;

/// The fields of every kind of line.
#[derive(Deserialize)]
pub struct Line {
    pub step: Option<u64>,
    pub loss: Option<f64>,
    pub lr: Option<f64>,
    pub after_step: Option<u64>,
    eval: Option<BTreeMap<String, Value>>,
    validation: Option<BTreeMap<String, Value>>,
}

impl Line {
    /// Each score, with the kind of rows that it is of, and its name.
    pub fn scores(&self) -> impl Iterator<Item = (&'static str, &str, f64)> {
        [("eval", &self.eval), ("validation", &self.validation)].into_iter().flat_map(|(kind, scores)| {
            let scores = scores.iter().flatten().filter(|(name, _)| *name != "rows");
            scores.filter_map(move |(name, value)| Some((kind, name.as_str(), value.as_f64()?)))
        })
    }
}

/// A damaged line costs a point of a curve and a warning, and not the run.
pub fn read(path: &Path, mut each: impl FnMut(Line) -> Result<()>) -> Result<()> {
    let cannot_read = cannot("read", path);
    let mut file = BufReader::new(File::open(path).with_context(cannot_read)?);
    let (mut text, mut damaged) = (Vec::new(), None);
    for number in 1u64.. {
        text.clear();
        if file.read_until(b'\n', &mut text).with_context(cannot_read)? == 0 {
            break;
        }
        match serde_json::from_slice(&text) {
            Ok(line) => each(line)?,
            Err(_) if text.trim_ascii().is_empty() => {}
            Err(_) => damaged.get_or_insert((number, 0)).1 += 1,
        }
    }
    if let Some((first, count)) = damaged {
        let (count, path) = (counted(count, "damaged line"), path.display());
        note(format_args!("warning: the curves leave out {count} of {path}, the first at line {first}"));
    }
    Ok(())
}
