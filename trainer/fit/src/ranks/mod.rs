//! This process as one of a job's ranks.

mod elastic;
mod meeting;
mod readers;
pub mod token;

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Error, Result, ensure};
use oarlock_data::{DataOptions, Peers, Source};
use oarlock_engine::extend::Communicator;
use oarlock_engine::{Runtime, World};
use oarlock_messages::ensure_usage;
use oarlock_pserver::{Client, ParameterClient, Server};
use oarlock_rendezvous::{Job, agree_by};

use crate::config::{Config, PlaceOptions, RankOptions, ServerOptions};
pub use elastic::Elastic;
pub use meeting::read_pem;
use meeting::telling_if_slow;
use readers::Readers;
pub use token::TOKEN_VARIABLE;

/// Names, with values of one line, that all ranks must agree on.
pub type Facts = Vec<(&'static str, String)>;

/// Gives every rank's rows, as bytes in rank order.
pub type RowExchange = Box<dyn Fn(&[u8]) -> Result<Vec<Vec<u8>>>>;

const NO_GLOO: &str = "training on CPU places across ranks needs Gloo, and this oarlock was built without it: \
    run `apt-get install g++ libgloo-dev`, then, in Oarlock's source, `cargo install --path trainer --features gloo` \
    or `pip install .`; \
    or use parameter servers, which need no Gloo: `oarlock launch --servers 1`";

/// How this process reaches the others.
pub enum Ranks {
    Alone,
    /// A rank of a job whose ranks regroup, while it gets ready by itself.
    Apart(World),
    Peers(Arc<Job>),
    /// With the servers themselves, if they only stand in for the job's.
    Served(Arc<Client>, #[allow(dead_code)] Vec<Server>),
}

impl Ranks {
    /// Meets the servers, if there are any, and the other ranks, if the environment says that there are.
    pub fn join(config: &Config) -> Result<Self> {
        let Config { ranks: options, places, servers, .. } = config;
        let environment = options.environment()?;
        options.check_meeting(environment.as_ref(), servers.are_any())?;
        if servers.are_any() {
            check_table_folder(config)?;
            return Ok(Self::Served(servers.connect(options, environment.as_ref())?, Vec::new()));
        }
        let Some(environment) = environment.filter(|environment| environment.size > 1) else {
            return Ok(Self::Alone);
        };
        check_spans_ranks(places)?;
        let waiting = format!("Rank {} is waiting for the other ranks", environment.rank);
        let job = options.job(environment)?;
        Ok(Self::Peers(Arc::new(telling_if_slow(waiting, || job.join())?)))
    }

    /// One rank, which reaches no other process.
    pub fn for_drawing(servers: &ServerOptions) -> Result<Self> {
        let stand_ins = servers.are_any().then(|| servers.stand_ins()).transpose()?;
        Ok(stand_ins.map_or(Self::Alone, |(client, servers)| Self::Served(client, servers)))
    }

    pub fn is_first(&self) -> bool {
        match self {
            Self::Alone => true,
            Self::Apart(world) => world.rank() == 0,
            Self::Peers(job) => job.rank() == 0,
            Self::Served(client, _) => client.world().rank() == 0,
        }
    }

    pub fn size(&self) -> usize {
        match self {
            Self::Alone => 1,
            Self::Apart(world) => world.size(),
            Self::Peers(job) => job.size(),
            Self::Served(client, _) => client.world().size(),
        }
    }

    pub fn servers(&self) -> Option<&Arc<Client>> {
        if let Self::Served(client, _) = self { Some(client) } else { None }
    }

    /// A runtime whose collectives span the ranks.
    pub fn runtime(&self, places: &PlaceOptions, Config { ranks, seed, .. }: &Config) -> Result<Runtime> {
        let builder = match self {
            Self::Alone | Self::Apart(_) => places.builder(None)?,
            Self::Peers(job) if places.cuda().is_some() => places.builder(Some(job))?,
            Self::Peers(job) => places.builder(None)?.communicator(gloo_communicator(job, ranks)?),
            Self::Served(client, _) => places.builder(None)?.parameter_servers(client.clone()),
        };
        builder.seed(*seed).build()
    }

    /// Calls `open` with options under which the ranks share the reading of large training data, where they can.
    /// `rows_of` finds that data in what was opened.
    pub fn open_in_shares<T>(
        &self,
        config: &Config,
        data: &DataOptions,
        open: impl FnOnce(&DataOptions) -> Result<T>,
        rows_of: impl FnOnce(&T) -> &Source,
    ) -> Result<T> {
        let Self::Peers(job) = self else { return open(data) };
        let (readers, mut data) = (Arc::new(Readers::new(job)), data.clone());
        // Each rank scores the rows that are held out, and they lie all over the data.
        if !cfg!(feature = "gloo") || config.validation.is_some_and(|share| share > 0.0) {
            return readers.leave().and_then(|()| open(&data));
        }
        data.read.peers = Some(readers.clone());
        let opened = open(&data)?;
        if rows_of(&opened).peers().is_none() {
            readers.leave()?;
        }
        Ok(opened)
    }

    /// Connects the ranks for sending rows, if they have each read a share of `data`.
    pub fn row_exchange(&self, data: &Source, options: &RankOptions) -> Result<Option<RowExchange>> {
        let (Self::Peers(job), Some(_)) = (self, data.peers()) else { return Ok(None) };
        gloo_row_exchange(job, options).map(Some)
    }

    /// Fails unless every rank gives the same facts.
    pub fn agree(&self, facts: impl FnOnce() -> Result<Facts>) -> Result<()> {
        match self {
            Self::Alone | Self::Apart(_) => Ok(()),
            Self::Peers(job) => job.agree(&facts()?),
            Self::Served(client, _) => {
                agree_by(&facts()?, |own| client.all_gather("the comparison of the settings", own))
            }
        }
    }

    /// Tells the others why this rank stops, unless they know already.
    pub fn give_up(&self, error: &Error) {
        match self {
            Self::Alone | Self::Apart(_) => {}
            Self::Peers(job) => job.give_up(&format!("rank {} gave up: {error:#}", job.rank())),
            Self::Served(client, _) => client.abandon(error),
        }
    }
}

fn check_table_folder(config: &Config) -> Result<()> {
    ensure_usage!(
        config.ranks.launcher.is_some() || config.table.storage.table_folder.is_none(),
        "the servers hold the table: give --table-folder to `oarlock serve`"
    );
    Ok(())
}

/// Fails if this build cannot join these places with those of other ranks, without parameter servers.
pub fn check_spans_ranks(places: &PlaceOptions) -> Result<()> {
    check_transport(places, cfg!(feature = "gloo"))
}

fn check_transport(places: &PlaceOptions, has_gloo: bool) -> Result<()> {
    ensure!(has_gloo || places.cuda().is_some(), NO_GLOO);
    Ok(())
}

/// Waits for the other ranks to finish a pass over their shares of the data, for as long as they get on.
pub fn wait_for_readers(peers: Option<&Arc<dyn Peers>>) -> Result<()> {
    peers.iter().try_for_each(|peers| peers.all_gather(&[]).map(drop))
}

/// This rank's part of some rows. The parts differ in length by at most one.
pub fn own_share(rows: Range<usize>, world: World) -> Range<usize> {
    let start_of = |rank: usize| rows.start + (rows.len() * rank).div_ceil(world.size());
    start_of(world.rank())..start_of(world.rank() + 1)
}

#[cfg(feature = "gloo")]
fn gloo_context(job: &Arc<Job>, options: &RankOptions) -> Result<oarlock_gloo::GlooContext> {
    let builder = oarlock_gloo::GlooContext::builder(Arc::clone(job));
    let builder = match std::env::var("GLOO_SOCKET_IFNAME") {
        // The ranks of `launch` share a host, and stay on loopback.
        Ok(names) if options.launcher.is_none() => builder.interface(&names),
        _ => builder,
    };
    job.unless_broken(move || builder.connect())
}

#[cfg(feature = "gloo")]
fn gloo_row_exchange(job: &Arc<Job>, options: &RankOptions) -> Result<RowExchange> {
    let context = gloo_context(job, options)?;
    Ok(Box::new(move |own| context.all_gather_bytes("the exchange of rows", own)))
}

#[cfg(not(feature = "gloo"))]
fn gloo_row_exchange(_: &Arc<Job>, _: &RankOptions) -> Result<RowExchange> {
    anyhow::bail!(NO_GLOO)
}

#[cfg(feature = "gloo")]
fn gloo_communicator(job: &Arc<Job>, options: &RankOptions) -> Result<Arc<dyn Communicator>> {
    let communicator = gloo_context(job, options)?.communicator();
    crate::config::abandon_on_break(job, &communicator);
    Ok(communicator)
}

#[cfg(not(feature = "gloo"))]
fn gloo_communicator(_: &Arc<Job>, _: &RankOptions) -> Result<Arc<dyn Communicator>> {
    anyhow::bail!(NO_GLOO)
}

#[cfg(test)]
mod tests {
    use oarlock_messages::UsageError;

    use super::*;

    #[test]
    fn a_build_without_gloo_says_how_to_get_it() {
        let on = |places: &str| PlaceOptions { places: places.parse().ok(), ..PlaceOptions::default() };
        let error = check_transport(&on("2"), false).unwrap_err();
        assert!(["libgloo-dev", "--features gloo"].iter().all(|part| error.to_string().contains(part)));
        assert!(!error.is::<UsageError>(), "the options are sound, so the command exits with 1");
        assert!(check_transport(&on("cuda:0"), false).is_ok() && check_transport(&on("2"), true).is_ok());
    }
}
