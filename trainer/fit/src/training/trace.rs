//! The timeline and the profile of a run.

use std::path::{Path, PathBuf};

use anyhow::Result;
use oarlock_data::DataOptions;
use oarlock_engine::Runtime;
use oarlock_messages::{counted, ensure_usage, note};

use crate::config::{Config, TraceOptions};
use crate::disk::{Written, output};
use crate::run_folder;

/// Keeps the file to about 20 MB, which every viewer opens.
const MAX_SPANS: usize = 100_000;

/// Refuses, before any training, a timeline that has no folder to go to or would harm another file.
pub fn check(config: &Config, data: &DataOptions) -> Result<()> {
    let (Some(path), out) = (&config.trace.trace, &config.run.out) else { return Ok(()) };
    let runs = [out, &config.model.init_from].into_iter().flatten().flat_map(|run| run_folder::files(run));
    output::check_apart("--trace", path, &[config.inputs(data), runs.collect()].concat())?;

    let absolute = |path: &Path| std::path::absolute(path).ok();
    // The run's folder, and those above it, are made later.
    let out = out.as_deref().and_then(absolute).unwrap_or_default();
    let is_folder = |path: &Path| path.is_dir() || out.starts_with(path);
    let (file, shown) = (absolute(path).unwrap_or_default(), path.display());
    ensure_usage!(!is_folder(&file), "--trace {shown} is a folder: expected a file");
    ensure_usage!(file.parent().is_some_and(is_folder), "--trace {shown}: its folder does not exist");
    Ok(())
}

pub fn start(options: &TraceOptions, runtime: &mut Runtime) {
    if options.is_on() {
        runtime.start_trace(if options.trace.is_some() { MAX_SPANS } else { 0 });
    }
}

pub fn finish(options: &TraceOptions, runtime: &mut Runtime) -> Result<()> {
    let Some(trace) = runtime.finish_trace() else { return Ok(()) };
    let world = runtime.world();
    if options.profile {
        let rank = if world.size() > 1 { format!(" of rank {}", world.rank()) } else { String::new() };
        let workers = counted(runtime.threads(), "worker");
        note(format_args!("Profile{rank}, with {workers}\n{}", trace.profile().trim_end()));
    }
    let Some(path) = &options.trace else { return Ok(()) };
    // Several timelines in one stream would be unreadable, and no file belongs beside a device.
    if world.rank() > 0 && output::is_stream(path) {
        note(format_args!("Rank {} writes no timeline, as {} is not a file", world.rank(), path.display()));
        return Ok(());
    }
    let path = of_rank(path, world.rank());
    if output::write(&path, |file| Ok(trace.write_json(file)?))? != Written::All {
        return Ok(());
    }
    let gap = match trace.dropped_runs() as usize {
        0 => String::new(),
        dropped => format!(", without {} in the middle", counted(dropped, "step")),
    };
    note(format_args!("Wrote {}{gap}: open it at https://ui.perfetto.dev", path.display()));
    Ok(())
}

fn of_rank(path: &Path, rank: usize) -> PathBuf {
    match rank {
        0 => path.to_owned(),
        _ => path
            .with_extension(format!("rank{rank}"))
            .with_added_extension(path.extension().unwrap_or_default()),
    }
}
