//! The options that say where the work runs: places, ranks and servers.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use clap::ArgAction;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use oarlock_fit::config::*;

use super::convert::{arguments, described_choice};

arguments! {
    #[command(next_help_heading = "Places")]
    PlaceArguments => PlaceOptions {
        /// Number of CPU places, GPUs such as cuda:0,cuda:1, or cuda:local for a rank's own; each takes a share of the batch [default: from the batch, the model and the cores]
        #[arg(long, value_name = "P")]
        places: Option<Places>,
        /// Number of worker threads; it never changes the result [default: one per core]
        #[arg(long, value_name = "N")]
        threads: Option<u16>,
        /// Run each op on its own, which gives the same result more slowly
        #[arg(long)]
        no_op_fusion: bool,
        #[command(flatten)]
        gpu: GpuArguments,
    }

    #[command(next_help_heading = "GPUs")]
    GpuArguments => GpuOptions {
        /// Let matrix products round their factors to TF32
        #[arg(long)]
        tf32: bool,
        /// Replay steady steps as CUDA graphs [default: on if all places share one GPU]
        #[arg(long, value_name = "SWITCH", value_parser = switch())]
        cuda_graphs: Option<bool>,
        /// Use NCCL for collectives [default: on if each of several places has its own GPU]
        #[arg(long, value_name = "SWITCH", value_parser = switch())]
        nccl: Option<bool>,
        /// Abort NCCL after waiting this long [default: 300]
        #[arg(long, value_name = "SECONDS")]
        nccl_timeout: Option<u32>,
        /// Wait after each collective, so that an error names the one at fault
        #[arg(long)]
        wait_after_collectives: bool,
    }

    #[command(next_help_heading = "Ranks")]
    RankArguments => RankOptions {
        /// Where ranks meet: http://HOST:PORT, served by rank 0, or a shared folder [default: MASTER_ADDR
        /// and MASTER_PORT]
        #[arg(long, value_name = "URL|DIR")]
        rendezvous: Option<Rendezvous>,
        /// IP address to listen on [default: the one that reaches rank 0; loopback with a folder]
        #[arg(long, value_name = "ADDR")]
        bind: Option<IpAddr>,
        /// File with a secret that every rank and server must have [default: OARLOCK_TOKEN, else a file of your own]
        #[arg(long, value_name = "F")]
        token_file: Option<PathBuf>,
        /// Deadline of every wait for another rank or a server
        #[arg(long, value_name = "SECONDS", default_value_t = RankOptions::default().timeout)]
        timeout: f64,
        /// Go on while at least this many ranks live, and take in ranks that come or come back
        #[arg(long, value_name = "M")]
        min_ranks: Option<usize>,
    }

    #[command(next_help_heading = "Parameter servers")]
    ServerArguments => ServerOptions {
        /// The servers that `oarlock serve` started, as HOST:PORT in the order of their shards
        #[arg(long, value_name = "ADDR,...", action = ArgAction::Set, value_delimiter = ',')]
        #[arg(value_parser = trimmed)]
        servers: Vec<String>,
        /// When the servers apply what ranks send [default: sync]
        #[arg(long, value_parser = described_choice::<ModeChoice>(), value_name = "MODE")]
        sync_mode: Option<ModeChoice>,
        /// In geo mode, the updates between two exchanges [default: 100]
        #[arg(long, value_name = "N")]
        geo_steps: Option<usize>,
        /// Speak TLS to the servers, and trust the certificates in this PEM file
        #[arg(long, value_name = "FILE")]
        tls_ca: Option<PathBuf>,
    }

    ServeArguments => ServeOptions {
        /// HOST:PORT to listen on, or just a port on loopback; port 0 takes a free one
        #[arg(long, value_name = "ADDR", default_value_t = ServeOptions::default().listen)]
        #[arg(value_parser = parse_listening_address)]
        listen: SocketAddr,
        /// This is server number I, from 0, of the job's S
        #[arg(long, value_name = "I/S", default_value_t = ServeOptions::default().shard)]
        shard: Shard,
        /// File with the secret that every rank must have [default: OARLOCK_TOKEN, else a file of your own]
        #[arg(long, value_name = "F")]
        token_file: Option<PathBuf>,
        /// Speak only TLS, with the certificate chain in this PEM file
        #[arg(long, value_name = "FILE")]
        tls_cert: Option<PathBuf>,
        /// The certificate's private key, in PEM
        #[arg(long, value_name = "FILE")]
        tls_key: Option<PathBuf>,
        /// Where the sparse table's rows go beyond --table-memory, and while it is saved [default: the temporary folder]
        #[arg(long, value_name = "DIR")]
        table_folder: Option<PathBuf>,
    }
}

fn switch() -> impl TypedValueParser<Value = bool> {
    PossibleValuesParser::new(["on", "off"]).map(|text| text == "on")
}

fn trimmed(text: &str) -> Result<String, String> {
    Ok(text.trim().to_owned())
}
