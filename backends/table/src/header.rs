//! A saved table opens with a header, which says what kind of save it is and how its rows are laid out.

use std::io::{ErrorKind, Read};

use anyhow::{Context, Result, bail, ensure};
use bytemuck::{Pod, Zeroable};
use oarlock_backend::SparseRule;
use xxhash_rust::xxh3::xxh3_64;

use crate::record;

/// What a save holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SaveKind {
    /// Every row with all its state, for training on.
    Full = 0,
    /// What a pull gives, for the keys worth serving.
    Base = 1,
    /// As a base, for the keys that have changed enough.
    Delta = 2,
}

/// The start of a saved table.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct SaveHeader {
    /// What the save holds.
    pub kind: SaveKind,
    /// The number of keys that follow.
    pub keys: u64,
    /// The table's rule.
    pub rule: SparseRule,
    /// The table's date, in days from 1970.
    pub date: Option<u32>,
    /// The table's [decay](crate::TableBuilder::decay).
    pub decay: f32,
}

const MAGIC: [u8; 8] = *b"OARTABLE";
const VERSION: u32 = 1;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Fields {
    magic: [u8; 8],
    version: u32,
    kind: u32,
    keys: u64,
    width: u32,
    record_bytes: u32,
    has_date: u32,
    date: u32,
    decay: f32,
    rate: f32,
    initial_squares: f32,
    bound: f32,
    embedx_threshold: f32,
    embedx_range: f32,
    seed: u64,
    checksum: u64,
}

impl Fields {
    fn sum(&self) -> u64 {
        xxh3_64(&bytemuck::bytes_of(self)[..std::mem::offset_of!(Self, checksum)])
    }
}

impl SaveHeader {
    /// Reads and checks the header, and nothing after it.
    pub fn read(mut reader: impl Read) -> Result<Self> {
        let mut fields = Fields::zeroed();
        let (magic, rest) = bytemuck::bytes_of_mut(&mut fields).split_at_mut(MAGIC.len());
        read_exact(&mut reader, magic)?;
        ensure!(magic == MAGIC, "this is not a saved table");
        read_exact(&mut reader, rest)?;
        let version = fields.version;
        ensure!(version == VERSION, "the saved table has format {version}, but this version reads {VERSION}");
        ensure!(
            fields.checksum == fields.sum(),
            "the saved table is damaged: its header's checksum is wrong"
        );
        let kinds = [SaveKind::Full, SaveKind::Base, SaveKind::Delta];
        let kind = *kinds.get(fields.kind as usize).context("the saved table is of an unknown kind")?;
        let mut rule = SparseRule::new(fields.width as usize);
        (rule.rate, rule.initial_squares, rule.bound) = (fields.rate, fields.initial_squares, fields.bound);
        (rule.embedx_threshold, rule.embedx_range) = (fields.embedx_threshold, fields.embedx_range);
        rule.seed = fields.seed;
        rule.validate().context("the saved table is damaged")?;
        let date = (fields.has_date == 1).then_some(fields.date);
        let header = Self { kind, keys: fields.keys, rule, date, decay: fields.decay };
        ensure!(
            header.to_bytes() == bytemuck::bytes_of(&fields) && (0.0..=1.0).contains(&header.decay),
            "the saved table is damaged: its header's fields do not fit together"
        );
        Ok(header)
    }

    pub(crate) fn to_bytes(self) -> Vec<u8> {
        let rule = &self.rule;
        let words = if self.kind == SaveKind::Full { record::words(rule) } else { 2 + rule.pulled_len() };
        let fields = Fields {
            magic: MAGIC,
            version: VERSION,
            kind: self.kind as u32,
            keys: self.keys,
            width: rule.width as u32,
            record_bytes: 4 * words as u32,
            has_date: self.date.is_some().into(),
            date: self.date.unwrap_or(0),
            decay: self.decay,
            rate: rule.rate,
            initial_squares: rule.initial_squares,
            bound: rule.bound,
            embedx_threshold: rule.embedx_threshold,
            embedx_range: rule.embedx_range,
            seed: rule.seed,
            checksum: 0,
        };
        bytemuck::bytes_of(&Fields { checksum: fields.sum(), ..fields }).to_vec()
    }
}

pub(crate) fn read_exact(reader: &mut impl Read, bytes: &mut [u8]) -> Result<()> {
    match reader.read_exact(bytes) {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => bail!("the saved table is cut short"),
        outcome => outcome.context("cannot read the saved table"),
    }
}
