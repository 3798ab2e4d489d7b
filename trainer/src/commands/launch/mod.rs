//! `oarlock launch`

mod elastic;
mod processes;

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};
use oarlock_fit::{Config, check_spans_ranks, newest_checkpoint};
use oarlock_messages::{UsageError, ensure_usage, note};
use processes::{Ending, Processes};

use crate::cli::{Cli, Command, LaunchArguments};
use crate::signals::{Interrupted, Signals};

/// The least time that ranks get for their checkpoint after a signal. A longer --timeout gives more.
const SAVING_TIME: Duration = Duration::from_mins(1);
/// The most work that a restart repeats, unless the command says otherwise.
const RESTART_INTERVAL: &str = "10m";

/// `before` goes ahead of the words of each process that is started.
pub fn launch(arguments: &LaunchArguments, before: &[OsString]) -> Result<()> {
    let config = check_command(arguments)?;
    let (signals, mut command) = (Signals::default(), arguments.command.clone());
    signals.catch()?;
    if let (Some(least), None) = (arguments.min_ranks, config.ranks.min_ranks) {
        command.extend(["--min-ranks".into(), least.to_string().into()]);
    }
    let least = config.ranks.min_ranks.or(arguments.min_ranks.map(usize::from));
    if arguments.max_restarts > 0 && config.run.checkpoint_every.is_none() {
        command.extend(["--checkpoint-every", RESTART_INTERVAL].map(OsString::from));
    }
    let (out, table_folder) = (config.run.out.as_deref(), config.table.storage.table_folder.as_deref());
    let (earlier_checkpoint, mut restarts) = (out.and_then(newest_checkpoint), 0);
    loop {
        let processes = Processes::start(arguments, before, &command, table_folder)?;
        let saving_time = Duration::from_secs_f64(config.ranks.timeout).max(SAVING_TIME);
        let ending = match least {
            Some(least) => elastic::supervise(processes, least, &signals, saving_time),
            None => processes.supervise(&signals, saving_time),
        };
        let failure = match ending? {
            Ending::Finished => return Ok(()),
            Ending::Stopped(signal) => return Err(Interrupted(signal.as_raw()).into()),
            Ending::Failed(failure) if restarts < arguments.max_restarts => failure,
            Ending::Failed(failure) | Ending::Refused(failure) => return Err(failure),
        };
        restarts += 1;
        note(format_args!("warning: {failure}; restart {restarts} of at most {}", arguments.max_restarts));
        // Until this job has made a checkpoint, those in the folder are of the run that it overwrites.
        if out.and_then(newest_checkpoint) != earlier_checkpoint {
            command.retain(|word| word != "--overwrite" && word != "--resume");
            command.push("--resume".into());
        }
    }
}

/// A mistake is reported once, here, and not by every rank.
fn check_command(arguments: &LaunchArguments) -> Result<Config> {
    let Command::Train(train) = Cli::launched(&arguments.command) else {
        bail!(UsageError("launch runs `train`: oarlock launch --ranks 2 -- train ...".into()));
    };
    let (config, data, starts_servers) = (train.config(), train.data(), arguments.servers > 0);
    let names_servers = !config.servers.servers.is_empty();
    let mut launched = config.clone();
    launched.ranks.min_ranks = config.ranks.min_ranks.or(arguments.min_ranks.map(usize::from));
    launched.check_for_launch(&data, starts_servers)?;
    if let Some(least) = launched.ranks.min_ranks {
        ensure_usage!(
            least <= arguments.ranks.into(),
            "--min-ranks is {least}, but --ranks only {}",
            arguments.ranks
        );
        ensure_usage!(
            arguments.min_ranks.is_none_or(|own| usize::from(own) == least),
            "launch and train are given different --min-ranks: give it once"
        );
    }
    ensure_usage!(
        !(starts_servers && names_servers),
        "launch --servers starts servers, and train --servers names running ones: give one of the two"
    );
    ensure_usage!(
        !config.ranks.names_a_meeting() && (names_servers || config.ranks.token_file.is_none()),
        "launch brings its ranks together itself: --rendezvous, --bind and --token-file are for ranks that others start"
    );
    ensure_usage!(
        arguments.max_restarts == 0 || config.run.out.is_some(),
        "--max-restarts needs train's --out, where the checkpoints are kept"
    );
    for path in [&data.data, &data.eval_data].into_iter().flatten().filter_map(|data| data.path()) {
        let is_stream = path.metadata().is_ok_and(|about| !about.is_file() && !about.is_dir());
        let is_read_again = arguments.ranks > 1 || arguments.max_restarts > 0;
        ensure_usage!(
            path != Path::new("/dev/stdin") && !(is_stream && is_read_again),
            "every rank reads all of {}, so it cannot be a pipe or standard input: save it to a file",
            path.display()
        );
    }
    if arguments.ranks > 1 && !starts_servers && !names_servers {
        check_spans_ranks(&config.places)?;
    }
    Ok(config)
}
