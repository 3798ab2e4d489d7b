//! Ranks as threads of the test.

use std::thread;
use std::time::Duration;

use anyhow::Result;
use oarlock_gloo::GlooContext;
use oarlock_rendezvous::{JobOptions, Rendezvous};

/// Gives each rank's result. Every context has two rings.
pub fn on_ranks<T: Send>(size: usize, work: impl Fn(usize, GlooContext) -> Result<T> + Sync) -> Vec<T> {
    let folder = tempfile::tempdir().unwrap();
    let run = |rank| {
        let options = JobOptions::new(rank, size, Rendezvous::Folder(folder.path().into()));
        let job = options.timeout(Duration::from_secs(60)).join()?;
        work(rank, GlooContext::builder(job).rings(2).interface("lo").connect()?)
    };
    thread::scope(|scope| {
        let ranks: Vec<_> = (0..size).map(|rank| scope.spawn(move || run(rank))).collect();
        ranks.into_iter().map(|rank| rank.join().unwrap().unwrap()).collect()
    })
}
