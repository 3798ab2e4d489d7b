//! Finding rank 0's store among the addresses where it may be.
//!
//! Some of them may be another program's, or may swallow what is sent to them. So all are asked at
//! once, and none is shown the token.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use http_body_util::Full;
use hyper::Request;
use hyper::header::{HOST, HeaderValue};
use tokio::task::JoinSet;

use super::client::exchange;
use super::server::LABEL_HEADER;

/// Gives the address of a store with this label, or else what is wrong with the first candidate.
pub(crate) fn find_store(candidates: &[SocketAddr], label: u16, limit: Duration) -> Result<SocketAddr> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let mut questions: JoinSet<_> = candidates
            .iter()
            .map(|&address| async move { (address, ask(address, label, limit).await) })
            .collect();
        let mut failure = None;
        while let Some(answer) = questions.join_next().await {
            match answer? {
                (address, Ok(())) => return Ok(address),
                (address, Err(error)) if address == candidates[0] => {
                    failure = Some(error.context(format!("rank 0's store at {address}")));
                }
                _ => {}
            }
        }
        Err(failure.context("there is no address to try")?)
    })
}

async fn ask(address: SocketAddr, label: u16, limit: Duration) -> Result<()> {
    let request = Request::get("/").header(HOST, address.to_string()).body(Full::default())?;
    let answer = tokio::time::timeout(limit, exchange(address, request)).await.context("no answer")??;
    let found = answer.headers().get(LABEL_HEADER);
    ensure!(found == Some(&HeaderValue::from(label)), "another program or job answers there");
    Ok(())
}
