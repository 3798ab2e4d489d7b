//! The options of a parameter server.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::Result;
use oarlock_messages::{UsageError, ensure_usage};
use oarlock_rendezvous::Endpoint;

use super::ranges::expected;

const MOST_SHARDS: usize = 4096;

/// One parameter server.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ServeOptions {
    /// The address to listen on. Port 0 takes a free one.
    pub listen: SocketAddr,
    /// Which of the job's servers this is.
    pub shard: Shard,
    /// A file with the secret that every rank must have.
    pub token_file: Option<PathBuf>,
    /// A PEM file with a certificate chain. With one, the server speaks only TLS.
    pub tls_cert: Option<PathBuf>,
    /// A PEM file with the certificate's private key.
    pub tls_key: Option<PathBuf>,
    /// Where the sparse table's rows go on disk, instead of the temporary folder.
    pub table_folder: Option<PathBuf>,
    /// Whether a launcher has started all of the job's servers on this host. They then share its memory.
    pub is_launched: bool,
}

impl Default for ServeOptions {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 0).into(),
            shard: Shard { index: 0, count: 1 },
            token_file: None,
            tls_cert: None,
            tls_key: None,
            table_folder: None,
            is_launched: false,
        }
    }
}

impl ServeOptions {
    pub(crate) fn check(&self) -> Result<()> {
        ensure_usage!(
            self.tls_cert.is_some() == self.tls_key.is_some(),
            "--tls-cert and --tls-key need each other"
        );
        Ok(())
    }
}

/// Reads `HOST:PORT`, or just a port, which is then on loopback.
pub fn parse_listening_address(text: &str) -> Result<SocketAddr, UsageError> {
    if let Ok(port) = text.strip_prefix(':').unwrap_or(text).parse() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    let address = Endpoint::parse(text).and_then(|endpoint| endpoint.listening_address());
    address.map_err(|error| expected(format_args!("HOST:PORT or PORT: {error:#}")))
}

/// A server's number, from 0, and how many the job has. It is written `0/2`.
#[derive(Clone, Copy, Debug)]
pub struct Shard {
    pub(crate) index: usize,
    pub(crate) count: usize,
}

impl FromStr for Shard {
    type Err = UsageError;

    fn from_str(text: &str) -> Result<Self, UsageError> {
        let read = |(index, count): (&str, &str)| {
            Some(Self { index: index.parse().ok()?, count: count.parse().ok()? })
        };
        let shard = text.split_once('/').and_then(read);
        shard.filter(|shard| shard.index < shard.count && shard.count <= MOST_SHARDS).ok_or_else(|| {
            expected(format_args!(
                "I/S with I from 0 to S - 1, such as 0/2 and 1/2, and S up to {MOST_SHARDS}"
            ))
        })
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}
