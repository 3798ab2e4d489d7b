//! Working on blocks in parallel, and giving the results in order.

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::{iter, thread};

use anyhow::{Context, Result, anyhow};

use crate::settings;

const MOST_THREADS: usize = 16;

pub type Stream<T> = Box<dyn Iterator<Item = Result<T>> + Send>;

/// All that `open` gives for each of the sources in turn, with the source's index. An error is told the
/// source's name.
pub fn chained<S: Send + 'static, T: 'static>(
    sources: Vec<S>,
    name: fn(&S) -> String,
    open: impl Fn(&S) -> Result<Stream<T>> + Send + 'static,
) -> Stream<(usize, T)> {
    Box::new(sources.into_iter().enumerate().flat_map(move |(index, source)| {
        let items = open(&source).unwrap_or_else(|error| Box::new(iter::once_with(move || Err(error))));
        items.map(move |item| item.map(|item| (index, item)).with_context(|| name(&source)))
    }))
}

/// What the workers share. The one whose turn it is takes a block, and books its place in the output.
struct Supply<B, T> {
    /// None after an error, or once nobody waits for results.
    blocks: Option<Stream<B>>,
    bookings: SyncSender<Receiver<Result<T>>>,
}

impl<B, T> Supply<B, T> {
    /// A block or an error, and where its result goes.
    fn take(&mut self) -> Option<(Result<B>, SyncSender<Result<T>>)> {
        let (block, (result, receiver)) = (self.blocks.as_mut()?.next()?, sync_channel(1));
        if self.bookings.send(receiver).is_err() || block.is_err() {
            self.blocks = None;
        }
        Some((block, result))
    }
}

/// The result of `work` on every block. Threads work a few blocks ahead, and end when the stream is dropped.
pub fn in_order<B: 'static, T: Send + 'static>(
    blocks: Stream<B>,
    work: impl Fn(B) -> Result<T> + Send + Sync + 'static,
) -> Result<Stream<T>> {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let threads = settings::get(settings::THREADS)?.unwrap_or(cores).clamp(1, MOST_THREADS);
    let (bookings, results) = sync_channel(4 * threads);
    let supply = Mutex::new(Supply { blocks: Some(blocks), bookings });
    let work_through = Arc::new(move || {
        while let Some((block, result)) = supply.lock().ok().and_then(|mut supply| supply.take()) {
            // Nobody waits for the result once an earlier block has failed.
            let _ = result.send(block.and_then(&work));
        }
    });
    let mut workers = Vec::new();
    for _ in 0..threads {
        let work_through = work_through.clone();
        let worker = thread::Builder::new().name("oarlock-read".into()).spawn(move || work_through());
        workers.push(worker.context("cannot start a thread to read the data")?);
    }
    let lost = || anyhow!("a thread that reads the data has failed");
    let failures = workers.into_iter().filter_map(move |worker| worker.join().err().map(|_| Err(lost())));
    let results = results.into_iter().map(move |result| result.recv().unwrap_or_else(|_| Err(lost())));
    Ok(Box::new(results.chain(failures)))
}
