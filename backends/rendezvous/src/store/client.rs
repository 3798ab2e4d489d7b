//! A rank's side of the HTTP store. Each request has a connection and a time limit of its own.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::header::{AUTHORIZATION, HOST, HeaderValue};
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::runtime::Runtime;
use tokio::task::JoinSet;

use super::server::LABEL_HEADER;
use super::{MAX_VALUE_BYTES, Refused, Store};

pub(crate) struct HttpStore {
    address: SocketAddr,
    authorization: String,
    runtime: Runtime,
}

impl HttpStore {
    pub fn new(address: SocketAddr, authorization: String) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self { address, authorization, runtime })
    }

    /// Gives the body of the answer, or nothing if the key was already set, or is not set yet.
    fn ask(&self, method: Method, key: &str, value: &[u8], limit: Duration) -> Result<Option<Bytes>> {
        let (yes, no) = match method {
            Method::GET => (StatusCode::OK, StatusCode::NOT_FOUND),
            _ => (StatusCode::CREATED, StatusCode::CONFLICT),
        };
        let answer = self.runtime.block_on(async {
            let (status, body) =
                tokio::time::timeout(limit, self.send(method, key, value)).await.context("no answer")??;
            if status == StatusCode::UNAUTHORIZED {
                return Err(Refused::Token.into());
            }
            if status != yes && status != no {
                let reason: String = String::from_utf8_lossy(&body).chars().take(100).collect();
                return Err(Refused::Other(format!("{reason:?} ({status})")).into());
            }
            anyhow::Ok((status == yes).then_some(body))
        });
        answer.with_context(|| format!("rank 0's store at {}", self.address))
    }

    async fn send(&self, method: Method, key: &str, value: &[u8]) -> Result<(StatusCode, Bytes)> {
        let request = Request::builder()
            .method(method)
            .uri(format!("/{key}"))
            .header(HOST, self.address.to_string())
            .header(AUTHORIZATION, &self.authorization)
            .body(Full::new(Bytes::copy_from_slice(value)))?;
        let (head, body) = exchange(self.address, request).await?.into_parts();
        let body = Limited::new(body, MAX_VALUE_BYTES).collect().await.map_err(|error| anyhow!(error))?;
        Ok((head.status, body.to_bytes()))
    }
}

impl Store for HttpStore {
    fn create(&self, key: &str, value: &[u8], limit: Duration) -> Result<bool> {
        Ok(self.ask(Method::PUT, key, value, limit)?.is_some())
    }

    fn get(&self, key: &str, limit: Duration) -> Result<Option<Vec<u8>>> {
        Ok(self.ask(Method::GET, key, &[], limit)?.map(Vec::from))
    }

    fn overwrite(&self, key: &str, value: &[u8], limit: Duration) -> Result<()> {
        self.ask(Method::POST, key, value, limit).map(drop)
    }
}

/// Gives the address of a store with this label, or else what is wrong with the first candidate.
///
/// Some candidates may be another program's, or may swallow what is sent to them. So all are asked at once,
/// and none is shown the token.
pub(crate) fn find_store(candidates: &[SocketAddr], label: u16, limit: Duration) -> Result<SocketAddr> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let mut questions: JoinSet<_> = candidates
            .iter()
            .map(|&address| async move { (address, check_label(address, label, limit).await) })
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

async fn check_label(address: SocketAddr, label: u16, limit: Duration) -> Result<()> {
    let request = Request::get("/").header(HOST, address.to_string()).body(Full::default())?;
    let answer = tokio::time::timeout(limit, exchange(address, request)).await.context("no answer")??;
    let found = answer.headers().get(LABEL_HEADER);
    ensure!(found == Some(&HeaderValue::from(label)), "another program or job answers there");
    Ok(())
}

async fn exchange(address: SocketAddr, request: Request<Full<Bytes>>) -> Result<Response<Incoming>> {
    let stream = TokioIo::new(TcpStream::connect(address).await?);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
    tokio::spawn(connection);
    Ok(sender.send_request(request).await?)
}
