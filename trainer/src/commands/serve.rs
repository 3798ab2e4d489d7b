//! `oarlock serve`

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use oarlock_engine::extend::update_rule;
use oarlock_pserver::ServerOptions;
use oarlock_rendezvous::Endpoint;
use rustix::process::{getppid, kill_process};

use super::launch::signals::Signals;
use crate::console::{note, print};
use crate::memory::installed_memory;
use crate::ranks::{end_with_launcher, read_pem, token};

/// The line on standard output that tells a launcher the address.
pub const LISTENING: &str = "Listening on ";
const MOST_SHARDS: usize = 4096;

#[derive(Args)]
pub struct ServeArguments {
    /// HOST:PORT to listen on, or just a port on loopback; port 0 takes a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0", value_parser = listening_address)]
    listen: SocketAddr,
    /// This is server number I, from 0, of the job's S
    #[arg(long, value_name = "I/S", default_value = "0/1", value_parser = shard)]
    shard: (usize, usize),
    /// File with the secret that every rank must have [default: OARLOCK_TOKEN, else a file of your own]
    #[arg(long, value_name = "F")]
    token_file: Option<PathBuf>,
    /// Speak only TLS, with the certificate chain in this PEM file
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Where the sparse table's rows go beyond --table-memory, and while it is saved [default: the temporary folder]
    #[arg(long, value_name = "DIR")]
    table_folder: Option<PathBuf>,
}

fn listening_address(text: &str) -> Result<SocketAddr, String> {
    if let Ok(port) = text.strip_prefix(':').unwrap_or(text).parse() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    let address = Endpoint::parse(text).and_then(|endpoint| endpoint.listening_address());
    address.map_err(|error| format!("expected HOST:PORT or PORT: {error:#}"))
}

fn shard(text: &str) -> Result<(usize, usize), String> {
    let numbers =
        text.split_once('/').and_then(|(shard, shards)| shard.parse().ok().zip(shards.parse().ok()));
    (numbers.filter(|&(shard, shards)| shard < shards && shards <= MOST_SHARDS)).ok_or_else(|| {
        format!("expected I/S with I from 0 to S - 1, such as 0/2 and 1/2, and S up to {MOST_SHARDS}")
    })
}

pub fn serve(arguments: &ServeArguments) -> Result<()> {
    let (is_launched, mut signals) = (end_with_launcher()?, Signals::catch()?);
    let (token, own_file) = token::for_servers(arguments.token_file.as_deref())?;
    let (shard, shards) = arguments.shard;
    let mut options = ServerOptions::new(shard, shards, &token, update_rule).listen(arguments.listen);
    if let Some(bytes) = installed_memory() {
        // A launcher starts all the servers on one host, and they hold equal parts.
        options = options.memory(bytes as usize / if is_launched { shards } else { 1 });
    }
    if let Some(folder) = &arguments.table_folder {
        ensure!(folder.is_dir(), "--table-folder: {} is not a folder", folder.display());
        options = options.scratch_folder(folder);
    }
    if let (Some(certificate), Some(key)) = (&arguments.tls_cert, &arguments.tls_key) {
        options = options.tls(&read_pem(certificate, "CERTIFICATE")?, &read_pem(key, "PRIVATE KEY")?);
    } else if !arguments.listen.ip().is_loopback() {
        note("warning: without --tls-cert, the token and the model cross the network unencrypted");
    }
    // Under a launcher the ranks tell the story.
    let server = if is_launched { options } else { options.log(|line| note(line.escape_debug())) }.start()?;
    if let Some(path) = own_file {
        note(format_args!(
            "The token is in {}; ranks on other hosts need a copy as their --token-file",
            path.display()
        ));
    }
    print(format_args!("{LISTENING}{}", server.address()))?;
    loop {
        match signals.take() {
            None => std::thread::sleep(Duration::from_millis(50)),
            // The launcher stops the ranks, which need the servers for their checkpoint.
            Some(signal) if is_launched => {
                kill_process(getppid().context("the launcher has ended")?, signal)?
            }
            Some(_) => return Ok(()),
        }
    }
}
