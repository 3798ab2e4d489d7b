//! The examples at the end of each command's help.

use clap::Command;

const OVERVIEW: &str = "
  oarlock train
  oarlock train --data flowers.csv --label species --ignore id --out run
  oarlock eval run --data more-flowers.csv
  oarlock predict run --data unknown.csv --out predictions.csv
  oarlock launch --ranks 2 -- train --data flowers.csv
  oarlock graph --places 2 --out step.dot";

const BY_COMMAND: &[(&str, &str)] = &[
    (
        "train",
        "
  # The built-in digits, on every core
  oarlock train
  # Your own table, saved with a report.html
  oarlock train --data flowers.csv --label species --ignore id --model mlp:64,32 --out run
  # A long run: the same command takes it on after a stop
  oarlock train --data images --epochs 100 --lr-schedule cosine --out run --checkpoint-every 90s --resume
  # A click model, and then its next day
  oarlock train --data day1.tsv --format criteo --model ctr:512,256 --out run1
  oarlock train --data day2.tsv --init-from run1 --out run2
  # Where the time goes
  oarlock train --profile --trace trace.json",
    ),
    (
        "eval",
        "
  oarlock eval run --data more-flowers.csv
  oarlock eval run --data more-flowers.csv --json",
    ),
    (
        "predict",
        "
  oarlock predict run --data unknown.csv --out predictions.csv
  # Each row's id before its prediction, on standard output or as Parquet
  oarlock predict run --data more-flowers.csv --keep id --out -
  oarlock predict run --data more-flowers.csv --keep id --out predictions.parquet",
    ),
    (
        "export",
        "
  oarlock export run1 --out base
  # Only the keys that the next day's run changed
  oarlock export run2 --out delta --delta",
    ),
    (
        "graph",
        "
  oarlock graph --places 2 --out step.dot
  oarlock graph --model mlp:32 --places 2 --strategy reduce --out step.svg",
    ),
    (
        "launch",
        "
  oarlock launch --ranks 2 -- train --data flowers.csv --out run
  # A GPU for each rank
  oarlock launch --ranks 4 -- train --places cuda:local
  # Parameter servers, and a restart if a process dies
  oarlock launch --ranks 2 --servers 2 --max-restarts 3 -- train --out run --checkpoint-every 90s",
    ),
    (
        "serve",
        "
  # Two servers, each in a terminal of its own, and a rank that uses them
  oarlock serve --listen 7000 --shard 0/2
  oarlock serve --listen 7001 --shard 1/2
  oarlock train --servers 127.0.0.1:7000,127.0.0.1:7001",
    ),
    (
        "check",
        "
  oarlock check
  oarlock check --places cuda:0,cuda:1",
    ),
    (
        "completions",
        "
  # For this bash only
  source <(oarlock completions bash)
  # For good
  oarlock completions bash > ~/.local/share/bash-completion/completions/oarlock
  oarlock completions fish > ~/.config/fish/completions/oarlock.fish
  # Into a folder of your fpath
  oarlock completions zsh > ~/.zfunc/_oarlock",
    ),
];

pub fn add(command: Command) -> Command {
    let with = |command: Command, examples| command.after_help(format!("Examples:{examples}"));
    BY_COMMAND.iter().fold(with(command, OVERVIEW), |all, (name, examples)| {
        all.mut_subcommand(name, |command| with(command, examples))
    })
}

#[cfg(test)]
#[path = "../../tests/common/examples.rs"]
#[allow(dead_code)]
mod manual;

#[cfg(test)]
mod tests {
    use std::ffi::OsString;

    use clap::{CommandFactory, Parser};

    use super::{add, manual};
    use crate::cli::{Cli, Command};

    #[track_caller]
    fn assert_parses(arguments: Vec<OsString>, source: &str, starts_servers: bool) {
        match Cli::try_parse_from(["oarlock".into()].iter().chain(&arguments)).map(|cli| cli.command) {
            Ok(Command::Launch(launch)) => assert_parses(launch.command, source, launch.servers > 0),
            Ok(Command::Train(train)) => {
                train.config().check_for_launch(&train.data(), starts_servers).expect(source)
            }
            Ok(_) => {}
            Err(error) => assert_eq!(error.exit_code(), 0, "{source}: {arguments:?}: {error}"),
        }
    }

    fn assert_all_parse(examples: Vec<manual::Example>, source: &str) {
        for example in examples {
            assert_parses(example.arguments.into_iter().map(Into::into).collect(), source, false);
        }
    }

    #[test]
    fn every_command_has_examples_that_parse() {
        let all = add(Cli::command());
        for command in all.get_subcommands().chain([&all]).filter(|command| !command.is_hide_set()) {
            let examples =
                manual::commands(&command.get_after_help().cloned().unwrap_or_default().to_string());
            assert!(!examples.is_empty(), "`{command}` needs an example in cli/examples.rs");
            assert_all_parse(examples, command.get_name());
        }
    }

    #[test]
    fn the_manuals_commands_parse() {
        let pages = manual::pages();
        assert!(pages.iter().map(|page| page.1.len()).sum::<usize>() >= 15);
        pages.into_iter().for_each(|(page, examples)| assert_all_parse(examples, &page));
    }
}
