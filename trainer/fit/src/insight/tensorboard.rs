//! TensorBoard's event files: `Event` messages, each framed as a TFRecord.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use oarlock_messages::cannot;
use prost::Message;

use super::lines::{self, Line};
use crate::disk::{Access, create_file};

const FOLDER: &str = "tensorboard";
/// Between these, a file's name has the time in microseconds, as TensorBoard reads in name order.
const NAME: [&str; 2] = ["events.out.tfevents.", ".oarlock"];
const SESSION_START: i32 = 1;

#[derive(Message)]
struct Event {
    #[prost(double, tag = "1")]
    wall_time: f64,
    #[prost(int64, tag = "2")]
    step: i64,
    #[prost(string, optional, tag = "3")]
    file_version: Option<String>,
    #[prost(message, optional, tag = "5")]
    summary: Option<Summary>,
    #[prost(message, optional, tag = "7")]
    session_log: Option<SessionLog>,
}

#[derive(Message)]
struct Summary {
    #[prost(message, repeated, tag = "1")]
    values: Vec<Scalar>,
}

#[derive(Message)]
struct Scalar {
    #[prost(string, tag = "1")]
    tag: String,
    /// Optional, so that 0 is written too.
    #[prost(float, optional, tag = "2")]
    simple_value: Option<f32>,
}

#[derive(Message)]
struct SessionLog {
    #[prost(int32, tag = "1")]
    status: i32,
}

/// Mirrors a run's metrics in an event file.
pub struct EventWriter {
    path: PathBuf,
    file: BufWriter<File>,
    record: Vec<u8>,
    /// The files of earlier attempts and runs.
    earlier: Vec<PathBuf>,
}

impl EventWriter {
    /// Starts a file in the folder of `run` with the lines that `metrics` holds so far.
    pub fn create(run: &Path, metrics: &Path) -> Result<Self> {
        let folder = run.join(FOLDER);
        let path = folder.join(format!("{}{}{}", NAME[0], unix_time().as_micros(), NAME[1]));
        let earlier = own_files(&folder).with_context(cannot("write", &path))?;
        // It shows what the metrics do, so it is no more open than they are.
        let access = Access::strictest(earlier.iter().map(PathBuf::as_path).chain([metrics]));
        let file = create_file(&path, access.as_ref());
        let file = BufWriter::new(file.with_context(cannot("write", &path))?);
        let mut writer = Self { path, file, record: Vec::new(), earlier };
        writer.write(Event { file_version: Some("brain.Event:2".into()), ..Event::default() })?;
        // Tells a TensorBoard that is already running to forget what it read from the earlier files.
        writer
            .write(Event { session_log: Some(SessionLog { status: SESSION_START }), ..Event::default() })?;
        lines::read(metrics, |line| writer.add(&line))?;
        writer.flush().map(|()| writer)
    }

    /// Removes the files that this one takes the place of, so that each step is there once.
    pub fn remove_earlier(&mut self) {
        // TensorBoard forgets what one that stays has shown it when it comes to this file.
        self.earlier.drain(..).for_each(|path| _ = fs::remove_file(path));
    }

    /// Adds the scalars of a line of the metrics.
    pub fn log(&mut self, json: &[u8]) -> Result<()> {
        self.add(&serde_json::from_slice(json)?)
    }

    pub fn flush(&mut self) -> Result<()> {
        self.file.flush().with_context(cannot("write", &self.path))
    }

    fn add(&mut self, line: &Line) -> Result<()> {
        let Some(step) = line.step.or(line.after_step) else { return Ok(()) };
        let training = [("train/loss", line.loss), ("train/lr", line.lr)].into_iter();
        let values: Vec<Scalar> = (training.filter_map(|(tag, value)| Some((tag.to_owned(), value?))))
            .chain(line.scores().map(|(kind, name, value)| (format!("{kind}/{name}"), value)))
            .map(|(tag, value)| Scalar { tag, simple_value: Some(value as f32) })
            .collect();
        if values.is_empty() {
            return Ok(());
        }
        self.write(Event { step: step as i64, summary: Some(Summary { values }), ..Event::default() })
    }

    fn write(&mut self, event: Event) -> Result<()> {
        let event = Event { wall_time: unix_time().as_secs_f64(), ..event };
        let length = (event.encoded_len() as u64).to_le_bytes();
        self.record.clear();
        self.record.extend(length.into_iter().chain(masked_checksum(&length)));
        let start = self.record.len();
        event.encode(&mut self.record)?;
        self.record.extend(masked_checksum(&self.record[start..]));
        self.file.write_all(&self.record).with_context(cannot("write", &self.path))
    }
}

/// Makes the folder if need be.
fn own_files(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    // Other programs put the time in seconds there, and then the host's name.
    let is_time = |text: &str| text.len() >= 16 && text.bytes().all(|byte| byte.is_ascii_digit());
    let is_own =
        |path: &Path| path.file_name()?.to_str()?.strip_prefix(NAME[0])?.strip_suffix(NAME[1]).map(is_time);
    fs::create_dir_all(folder)?;
    let paths = fs::read_dir(folder)?.flatten().map(|entry| entry.path());
    Ok(paths.filter(|path| is_own(path) == Some(true)).collect())
}

fn masked_checksum(bytes: &[u8]) -> [u8; 4] {
    crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}

fn unix_time() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}
