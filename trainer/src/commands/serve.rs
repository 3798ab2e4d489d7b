//! `oarlock serve`

use std::time::Duration;

use anyhow::{Context, Result};
use oarlock_fit::config::ServeOptions;
use rustix::process::{getppid, kill_process};

use crate::console::print;
use crate::launcher::{LISTENING, end_with_launcher};
use crate::signals::Signals;

pub fn serve(mut options: ServeOptions) -> Result<()> {
    options.is_launched = end_with_launcher()?.is_some();
    let signals = Signals::default();
    signals.catch()?;
    let server = oarlock_fit::serve(&options)?;
    print(format_args!("{LISTENING}{}", server.address()))?;
    loop {
        match signals.take() {
            None => std::thread::sleep(Duration::from_millis(50)),
            // The launcher stops the ranks, which need the servers for their checkpoint.
            Some(signal) if options.is_launched => {
                kill_process(getppid().context("the launcher has ended")?, signal)?
            }
            Some(_) => return Ok(()),
        }
    }
}
