//! What is decided between two generations, and its text.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Error, Result};

/// A member of a generation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Peer {
    pub(super) ticket: usize,
    /// The rank that it was started as.
    pub rank: usize,
    /// How far the state that it holds has come, if it holds any.
    pub standing: Option<u64>,
}

/// How an elastic job has ended.
#[derive(Clone, Debug, PartialEq)]
pub enum Ending {
    /// Its work is done.
    Finished,
    /// It was asked to stop, with this code.
    Stopped(usize),
    /// It has failed for this reason.
    Failed(String),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Record {
    /// A group that `is_too_small` meets only to save what it has.
    Group {
        members: Vec<Peer>,
        is_too_small: bool,
    },
    Over(Ending),
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Over(Ending::Finished) => writeln!(f, "finished"),
            Self::Over(Ending::Stopped(code)) => write!(f, "stopped\n{code}"),
            Self::Over(Ending::Failed(why)) => {
                write!(f, "failed\n{}", &why[..why.floor_char_boundary(1 << 16)])
            }
            Self::Group { members, is_too_small } => {
                writeln!(f, "{}", if *is_too_small { "remnant" } else { "group" })?;
                members.iter().try_for_each(|peer| {
                    writeln!(f, "{} {} {}", peer.ticket, peer.rank, standing_text(peer.standing))
                })
            }
        }
    }
}

pub(super) fn standing_text(standing: Option<u64>) -> String {
    standing.map_or_else(|| "-".to_owned(), |standing| standing.to_string())
}

impl FromStr for Record {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let peer = |line: &str| {
            let mut words = line.split(' ');
            let (ticket, rank) = (words.next()?.parse().ok()?, words.next()?.parse().ok()?);
            Some(Peer { ticket, rank, standing: words.next()?.parse().ok() })
        };
        let read = |(kind, rest): (&str, &str)| match kind {
            "finished" => Some(Self::Over(Ending::Finished)),
            "stopped" => Some(Self::Over(Ending::Stopped(rest.parse().ok()?))),
            "failed" => Some(Self::Over(Ending::Failed(rest.to_owned()))),
            "group" | "remnant" => {
                let members = rest.lines().map(peer).collect::<Option<_>>()?;
                Some(Self::Group { members, is_too_small: kind == "remnant" })
            }
            _ => None,
        };
        text.split_once('\n').and_then(read).context("the job's store is damaged")
    }
}
