//! The protocol's messages and limits.

use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use bytes::Bytes;
use oarlock_backend::{SparseRule, SyncMode};
use oarlock_ir::{Attr, Op};
use oarlock_table::{Settings, Table, TableBuilder};

#[allow(clippy::all, clippy::pedantic, missing_docs)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/oarlock.pserver.v1.rs"));
}
pub(crate) use generated::*;

const _: () = assert!(cfg!(target_endian = "little"), "values travel as they lie in memory");

/// The data in one message, which leaves room for the rest under gRPC's limit of 4 MiB.
pub(crate) const MAX_DATA_BYTES: usize = 3 << 20;
pub(crate) const MAX_TEXT_BYTES: usize = 1024;
/// The most ranks, and the most servers.
const MAX_PROCESSES: usize = 4096;
pub(crate) const TIMEOUTS: RangeInclusive<f64> = 0.1..=360_000.0;
/// How long a process that has lost its connection gets to come back.
pub(crate) const RECONNECT_TIME: Duration = Duration::from_secs(2);
/// HTTP/2 never holds a message back with a window of this size.
pub(crate) const WINDOW_BYTES: u32 = 8 << 20;
pub(crate) const FRAME_BYTES: u32 = 128 << 10;
pub(crate) const VALUE_BYTES: usize = size_of::<f32>();

/// Checks a job's number of `processes`, which are its ranks or its servers.
pub(crate) fn check_count(count: usize, processes: &str) -> Result<()> {
    ensure!((1..=MAX_PROCESSES).contains(&count), "a job has 1 to {MAX_PROCESSES} {processes}, not {count}");
    Ok(())
}

/// The value of the `authorization` header.
pub(crate) fn authorization(token: &str) -> Result<String> {
    let token = token.trim();
    ensure!(
        (1..=MAX_TEXT_BYTES).contains(&token.len())
            && token.bytes().all(|byte| (b' '..=b'~').contains(&byte)),
        "a job's token is one line of 1 to {MAX_TEXT_BYTES} printable ASCII characters"
    );
    Ok(format!("Bearer {token}"))
}

/// As much of a text as a message takes.
pub(crate) fn shortened(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_TEXT_BYTES)]
}

pub(crate) fn to_bytes(values: &[f32]) -> Bytes {
    Bytes::copy_from_slice(bytemuck::cast_slice(values))
}

/// The bytes of a message need not be aligned.
pub(crate) fn copy_floats(bytes: &[u8], values: &mut [f32]) {
    bytemuck::cast_slice_mut(values).copy_from_slice(bytes);
}

impl TryFrom<SyncMode> for Mode {
    type Error = anyhow::Error;

    fn try_from(mode: SyncMode) -> Result<Self> {
        Ok(match mode {
            SyncMode::Sync => Self::Sync,
            SyncMode::Async => Self::Async,
            SyncMode::Geo => Self::Geo,
            other => bail!("the servers have no {other} mode"),
        })
    }
}

impl Optimizer {
    pub fn of(op: &Op) -> Result<Self> {
        let mut optimizer = Self { kind: op.kind().to_owned(), ..Self::default() };
        for (name, value) in op.attrs() {
            match value {
                Attr::Bool(flag) => _ = optimizer.flags.insert(name.to_owned(), *flag),
                _ => _ = optimizer.numbers.insert(name.to_owned(), op.float(name)?),
            }
        }
        Ok(optimizer)
    }

    pub fn to_op(&self) -> Result<Op> {
        const MAX_SETTINGS: usize = 64;
        ensure!(self.numbers.len() + self.flags.len() <= MAX_SETTINGS, "the optimizer has too many settings");
        let mut op = Op::new(shortened(&self.kind));
        for (name, &number) in &self.numbers {
            ensure!(number.is_finite(), "the optimizer's `{}` is {number}", shortened(name));
            op = op.with(name, number);
        }
        Ok(self.flags.iter().fold(op, |op, (name, &flag)| op.with(name, flag)))
    }
}

impl TableSettings {
    pub fn of(builder: &TableBuilder) -> Self {
        let Settings { rule, decay, shrink_score, shrink_unseen_days, max_keys, memory_budget, .. } =
            builder.settings();
        Self {
            width: rule.width as u32,
            rate: rule.rate,
            initial_squares: rule.initial_squares,
            bound: rule.bound,
            embedx_threshold: rule.embedx_threshold,
            embedx_range: rule.embedx_range,
            seed: rule.seed,
            decay,
            shrink_score,
            shrink_unseen_days,
            max_keys,
            memory_budget,
        }
    }

    pub fn builder(&self) -> TableBuilder {
        let mut rule = SparseRule::new(self.width as usize);
        (rule.rate, rule.initial_squares, rule.bound) = (self.rate, self.initial_squares, self.bound);
        (rule.embedx_threshold, rule.embedx_range, rule.seed) =
            (self.embedx_threshold, self.embedx_range, self.seed);
        let builder = Table::builder(rule).decay(self.decay).shrink_score(self.shrink_score);
        builder
            .shrink_unseen_days(self.shrink_unseen_days)
            .max_keys(self.max_keys)
            .memory_budget(self.memory_budget)
    }
}
