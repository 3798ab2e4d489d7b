//! The server: its settings, and its life.

mod blocks;
mod calls;
mod holdings;
mod job;
mod service;
mod shard;
mod staged;

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use oarlock_backend::UpdateRule;
use oarlock_ir::Op;
use subtle::ConstantTimeEq;
use tokio::runtime::{Builder, Runtime};
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Identity, ServerTlsConfig};
use tonic::{Request, Status};

use self::service::Service;
use crate::wire::parameter_server_server::ParameterServerServer;
use crate::wire::{self, FRAME_BYTES, WINDOW_BYTES};

/// A rank needs two: its call, and `Attend`.
const MAX_CALLS_PER_CONNECTION: u32 = 16;
const MAX_THREADS: usize = 8;

type Optimizers = dyn Fn(&Op) -> Result<Box<dyn UpdateRule>> + Send + Sync;

/// The settings of a [`Server`].
#[derive(Clone)]
#[must_use]
pub struct ServerOptions {
    shard: usize,
    shards: usize,
    token: String,
    optimizers: Arc<Optimizers>,
    address: SocketAddr,
    tls: Option<Identity>,
    memory: usize,
    scratch_folder: PathBuf,
    log: Arc<dyn Fn(&str) + Send + Sync>,
}

impl ServerOptions {
    /// For number `shard`, from 0, of a job's `shards` servers. It admits only callers that have
    /// `token`, and gets the code of their optimizer from `optimizers`.
    pub fn new(
        shard: usize,
        shards: usize,
        token: &str,
        optimizers: impl Fn(&Op) -> Result<Box<dyn UpdateRule>> + Send + Sync + 'static,
    ) -> Self {
        Self {
            shard,
            shards,
            token: token.to_owned(),
            optimizers: Arc::new(optimizers),
            address: (Ipv4Addr::LOCALHOST, 0).into(),
            tls: None,
            memory: usize::MAX,
            scratch_folder: std::env::temp_dir(),
            log: Arc::new(|_| {}),
        }
    }

    /// Listens on this address; port 0 takes a free one. Default: a free port on loopback.
    pub fn listen(self, address: SocketAddr) -> Self {
        Self { address, ..self }
    }

    /// Speaks only TLS, with this certificate chain and private key, both in PEM.
    pub fn tls(self, certificate: &[u8], key: &[u8]) -> Self {
        Self { tls: Some(Identity::from_pem(certificate, key)), ..self }
    }

    /// Refuses blocks, passes and waiting rows that would take more bytes than this. Default: no limit.
    pub fn memory(self, bytes: usize) -> Self {
        Self { memory: bytes, ..self }
    }

    /// Where the sparse table's rows go beyond its memory budget, and while it is saved. Default: the
    /// system's folder for temporary files.
    pub fn scratch_folder(self, folder: impl Into<PathBuf>) -> Self {
        Self { scratch_folder: folder.into(), ..self }
    }

    /// Has `log` told, in a line, when a job starts, ends or fails, and when a rank is refused.
    pub fn log(self, log: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { log: Arc::new(log), ..self }
    }

    /// Starts to serve, on threads of its own.
    pub fn start(self) -> Result<Server> {
        let Self { shard, shards, address, .. } = self;
        wire::check_count(shards, "servers")?;
        ensure!(shard < shards, "there is no shard {shard} among {shards}: shards count from 0");
        let expected = wire::authorization(&self.token)?;
        let mut builder = tonic::transport::Server::builder()
            .initial_connection_window_size(WINDOW_BYTES)
            .initial_stream_window_size(WINDOW_BYTES)
            .max_frame_size(FRAME_BYTES)
            .max_concurrent_streams(MAX_CALLS_PER_CONNECTION);
        if let Some(identity) = self.tls.clone() {
            let tls = ServerTlsConfig::new().identity(identity).timeout(Duration::from_secs(10));
            builder = builder.tls_config(tls).context("cannot use the TLS certificate and key")?;
        }

        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
        let runtime = Builder::new_multi_thread()
            .worker_threads(threads)
            .thread_name("oarlock-server")
            .enable_all()
            .build()?;
        let listener = {
            let _context = runtime.enter();
            TcpIncoming::bind(address).with_context(|| format!("cannot listen on {address}"))?
        };
        let address = listener.local_addr()?;
        let listener = listener.with_nodelay(Some(true)).with_keepalive(Some(Duration::from_mins(1)));
        // This sees only the headers, so a stranger's message is never decoded.
        let admit = move |request: Request<()>| match request.metadata().get("authorization") {
            Some(given) if given.as_bytes().ct_eq(expected.as_bytes()).into() => Ok(request),
            _ => Err(Status::unauthenticated("refused: the token is not this job's")),
        };
        let service = ParameterServerServer::with_interceptor(Service::new(self), admit);
        runtime.spawn(builder.serve_with_incoming(service, listener));
        Ok(Server { address, runtime: Some(runtime) })
    }
}

impl fmt::Debug for ServerOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ServerOptions(shard {} of {} at {})", self.shard, self.shards, self.address)
    }
}

/// A running parameter server. It serves one job after another, until it is dropped.
#[derive(Debug)]
pub struct Server {
    address: SocketAddr,
    runtime: Option<Runtime>,
}

impl Server {
    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let Some(runtime) = self.runtime.take() else { return };
        // A task of another runtime may not wait.
        match tokio::runtime::Handle::try_current() {
            Ok(_) => runtime.shutdown_background(),
            Err(_) => runtime.shutdown_timeout(Duration::from_secs(5)),
        }
    }
}
