//! The `oarlock` command.

use std::process::ExitCode;

fn main() -> ExitCode {
    oarlock::run(&[], &Vec::from_iter(std::env::args_os().skip(1))).into()
}
