//! Starting a parameter server.

use anyhow::{Result, ensure};
use oarlock_engine::extend::update_rule;
use oarlock_messages::note;
use oarlock_pserver::{Server, ServerOptions};

use crate::config::{ServeOptions, Shard};
use crate::memory::installed_memory;
use crate::ranks::{read_pem, token};

/// Starts one parameter server, which runs on threads of its own until it is dropped.
pub fn serve(options: &ServeOptions) -> Result<Server> {
    options.check()?;
    let (token, own_file) = token::for_servers(options.token_file.as_deref())?;
    let Shard { index, count } = options.shard;
    let mut server = ServerOptions::new(index, count, &token, update_rule).listen(options.listen);
    if let Some(bytes) = installed_memory() {
        // A launcher starts all the servers on one host, and they hold equal parts.
        server = server.memory(bytes as usize / if options.is_launched { count } else { 1 });
    }
    if let Some(folder) = &options.table_folder {
        ensure!(folder.is_dir(), "--table-folder: {} is not a folder", folder.display());
        server = server.scratch_folder(folder);
    }
    if let (Some(certificate), Some(key)) = (&options.tls_cert, &options.tls_key) {
        server = server.tls(&read_pem(certificate, "CERTIFICATE")?, &read_pem(key, "PRIVATE KEY")?);
    } else if !options.listen.ip().is_loopback() {
        note("warning: without --tls-cert, the token and the model cross the network unencrypted");
    }
    // Under a launcher the ranks tell the story.
    if !options.is_launched {
        server = server.log(|line| note(line.escape_debug()));
    }
    let server = server.start()?;
    if let Some(path) = own_file {
        note(format_args!(
            "The token is in {}; ranks on other hosts need a copy as their --token-file",
            path.display()
        ));
    }
    Ok(server)
}
