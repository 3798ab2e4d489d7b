//! Where the work runs: from `--places` and `--threads` to a runtime.

use anyhow::Result;
use clap::Args;
use oarlock_engine::{Runtime, RuntimeBuilder};

const MOST_PLACES: u16 = 256;
const MOST_THREADS: u16 = 1024;

#[derive(Args)]
#[command(next_help_heading = "Places")]
pub struct PlaceOptions {
    /// Number of CPU places, each with a copy of the model [default: one per core]
    #[arg(long, value_name = "P", value_parser = clap::value_parser!(u16).range(1..=i64::from(MOST_PLACES)))]
    places: Option<u16>,
    /// Number of worker threads; it never changes the result [default: one per core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=i64::from(MOST_THREADS)))]
    threads: Option<u16>,
}

impl PlaceOptions {
    pub fn count(&self) -> usize {
        let cores = || std::thread::available_parallelism().map_or(1, usize::from).min(MOST_PLACES.into());
        self.places.map_or_else(cores, usize::from)
    }

    pub fn runtime(&self, seed: u64) -> Result<Runtime> {
        self.builder(seed)?.build()
    }

    pub fn builder(&self, seed: u64) -> Result<RuntimeBuilder> {
        let builder = Runtime::builder().cpu_places(self.count()).seed(seed);
        Ok(match self.threads {
            Some(threads) => builder.threads(threads.into()),
            None => builder,
        })
    }
}
