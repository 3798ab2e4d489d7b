//! Finding out whose failure it was.
//!
//! A rank that fails closes its connections, so its peers fail too, and most ranks see only a
//! neighbour go. Each therefore files a report in the store, with the peer that it was waiting for.
//! The culprit is a rank that is waited for and files none. The first verdict written is everyone's.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::member::Member;
use crate::store::poll;

const VERDICT: &str = "verdict";

/// What a rank saw go wrong while it was talking to others.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Symptom {
    /// The connection to this rank broke.
    Closed(usize),
    /// This rank did not answer in time.
    Silent(usize),
    /// The transport failed with this message, which names no rank.
    Other(String),
}

pub(crate) struct Verdict {
    /// The ranks that will not be heard from again.
    pub absent: Vec<usize>,
    pub text: String,
}

/// Each reporting rank's suspect, if it has one, and what it saw.
type Reports = BTreeMap<usize, (Option<usize>, String)>;

/// Files this rank's report, calls `disconnect`, and gives the verdict.
pub(crate) fn investigate(member: &Member, symptom: &Symptom, disconnect: impl FnOnce()) -> String {
    let rank = member.rank;
    let (suspect, seen) = match symptom {
        Symptom::Closed(peer) => (Some(*peer), format!("rank {rank} lost its connection to rank {peer}")),
        Symptom::Silent(peer) => {
            (Some(*peer), format!("rank {rank} waited {:?} for rank {peer}", member.patience()))
        }
        Symptom::Other(message) => (None, format!("rank {rank} saw: {message}")),
    };
    if member.is_elastic {
        let verdict = pronounce(member, &[suspect.unwrap_or(rank)], &seen);
        disconnect();
        return verdict;
    }
    let deadline = Instant::now() + member.inquiry_time() * 3 / 4;
    let report = encode(suspect.as_slice(), &seen);
    let filed = member.store.create(&format!("report-{rank}"), &report, member.inquiry_time() * 3 / 4);
    disconnect();
    filed.and_then(|_| deliberate(member, deadline)).unwrap_or_else(|error| {
        member.is_cut_off.store(true, Ordering::Relaxed);
        format!("{seen}, and cannot reach {error:#}")
    })
}

fn deliberate(member: &Member, deadline: Instant) -> Result<String> {
    let (limit, mut reports) = (member.inquiry_time(), Reports::new());
    let verdict = poll(deadline, || {
        if let Some(verdict) = verdict(member, limit)? {
            return Ok(Some(Some(verdict.text)));
        }
        for rank in 0..member.size {
            if !reports.contains_key(&rank)
                && let Some(report) = member.store.get(&format!("report-{rank}"), limit)?
            {
                let (suspects, seen) = decode(&report);
                reports.insert(rank, (suspects.first().copied(), seen));
            }
        }
        Ok((reports.len() == member.size).then_some(None))
    })?;
    if let Some(text) = verdict.flatten() {
        return Ok(text);
    }
    let (culprits, seen) = blame(&reports, member.size);
    let has_left = |rank| matches!(member.store.get(&format!("left-{rank}"), limit), Ok(Some(_)));
    let finding = match culprits[..] {
        [] => "every rank is alive, so the network has failed or their calls differ".to_owned(),
        [rank] if has_left(rank) => format!("rank {rank} has left the job"),
        [rank] => format!("rank {rank} is dead, frozen, cut off or far behind"),
        _ => format!("{} are dead, frozen, cut off or far behind", name_ranks(&culprits)),
    };
    Ok(pronounce(member, &culprits, &format!("{finding} ({seen})")))
}

pub(crate) fn verdict(member: &Member, limit: Duration) -> Result<Option<Verdict>> {
    let found = member.store.get(VERDICT, limit)?;
    Ok(found.map(|bytes| decode(&bytes)).map(|(absent, text)| Verdict { absent, text }))
}

/// Gives the verdict that stands: an earlier one, or else this.
pub(crate) fn pronounce(member: &Member, absent: &[usize], text: &str) -> String {
    let limit = member.inquiry_time();
    if !member.is_cut_off.load(Ordering::Relaxed) {
        match member.store.create(VERDICT, &encode(absent, text), limit).and_then(|_| verdict(member, limit))
        {
            Ok(Some(verdict)) => return verdict.text,
            _ => member.is_cut_off.store(true, Ordering::Relaxed),
        }
    }
    text.to_owned()
}

/// Rank 0 keeps the store a little longer, for those who have yet to read why the job ends.
pub(crate) fn leave(member: &Member) {
    let limit = member.inquiry_time();
    if member.is_elastic || member.is_cut_off.load(Ordering::Relaxed) {
        return;
    }
    if member.rank > 0 {
        let _ = member.store.create(&format!("left-{}", member.rank), &[], limit);
        return;
    }
    let absent = verdict(member, limit).ok().flatten().map(|verdict| verdict.absent).unwrap_or_default();
    let deadline = Instant::now() + 2 * limit;
    for rank in (1..member.size).filter(|rank| !absent.contains(rank)) {
        let _ = poll(deadline, || member.store.get(&format!("left-{rank}"), limit));
    }
}

/// The ranks to blame, and the best evidence. A rank without a report may only be busy, so those
/// that someone was waiting for come first.
fn blame(reports: &Reports, size: usize) -> (Vec<usize>, &str) {
    let silent = (0..size).filter(|rank| !reports.contains_key(rank));
    let witness = |rank| reports.values().find(|report| report.0 == Some(rank));
    let suspected: Vec<usize> = silent.clone().filter(|&rank| witness(rank).is_some()).collect();
    let evidence = suspected.first().and_then(|&rank| witness(rank)).or(reports.values().next());
    (if suspected.is_empty() { silent.collect() } else { suspected }, evidence.map_or("", |report| &report.1))
}

pub(crate) fn name_ranks(ranks: &[usize]) -> String {
    const SHOWN: usize = 8;
    let named: Vec<String> = ranks.iter().take(SHOWN).map(|rank| format!("rank {rank}")).collect();
    match ranks.len().saturating_sub(SHOWN) {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}

/// A line of ranks, then the text.
fn encode(ranks: &[usize], text: &str) -> Vec<u8> {
    let ranks: String = ranks.iter().map(|rank| format!("{rank} ")).collect();
    format!("{ranks}\n{}", &text[..text.floor_char_boundary(1 << 16)]).into_bytes()
}

fn decode(bytes: &[u8]) -> (Vec<usize>, String) {
    let all = String::from_utf8_lossy(bytes);
    let (ranks, text) = all.split_once('\n').unwrap_or(("", &all));
    (ranks.split(' ').filter_map(|rank| rank.parse().ok()).collect(), text.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_culprit_is_waited_for_and_files_no_report() {
        let report = |rank, suspect| (rank, (suspect, format!("seen by {rank}")));
        // Rank 3 is merely busy.
        let chain = Reports::from([report(0, Some(1)), report(1, Some(2))]);
        assert_eq!(blame(&chain, 4), (vec![2], "seen by 1"));
        assert_eq!(blame(&Reports::from([report(0, None), report(2, None)]), 3), (vec![1], "seen by 0"));
        assert_eq!(blame(&Reports::from([report(0, Some(1)), report(1, Some(0))]), 2).0, []);
    }
}
