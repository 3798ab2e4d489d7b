//! Where a run is to be written, and what it may do to a run that is there.

use std::path::Path;

use oarlock_data::DataOptions;
use xxhash_rust::xxh3::xxh3_64;

use crate::config::{Config, RunOptions};

#[derive(Clone, Copy)]
pub struct Destination<'a> {
    pub folder: &'a Path,
    pub overwrite: bool,
    pub resume: bool,
    /// The options as they were given, for the checkpoints and the report.
    pub options: &'a RunOptions,
    /// A digest of what was asked for, by which a retry of the same request is known.
    pub request: u64,
}

impl<'a> Destination<'a> {
    /// `None` if the run is not to be saved.
    pub fn of(config: &'a Config, data: &DataOptions) -> Option<Self> {
        let (options, folder) = (&config.run, config.run.out.as_deref()?);
        // These parts differ from rank to rank, or from one attempt to the next.
        let mut lasting = config.clone();
        (lasting.run, lasting.ranks, lasting.places, lasting.trace, lasting.servers.servers) =
            Default::default();
        let request = xxh3_64(format!("{lasting:?} {data:?}").as_bytes());
        Some(Self { folder, overwrite: options.overwrite, resume: options.resume, options, request })
    }

    pub fn replacing(self) -> Self {
        Self { overwrite: true, resume: false, ..self }
    }
}
