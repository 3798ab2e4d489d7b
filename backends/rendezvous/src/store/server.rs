//! The store that rank 0 serves: `PUT /KEY` and `GET /KEY`, with the job's token as a bearer token.
//! `POST /KEY` is a `PUT` that may replace a value.
//!
//! Every answer carries the store's label, so that a rank can recognise it before showing the token.

use std::collections::HashMap;
use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Body, Bytes, Incoming};
use hyper::header::{AUTHORIZATION, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use subtle::ConstantTimeEq;
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, oneshot};

use super::{MAX_VALUE_BYTES, is_valid_key};

pub(super) const LABEL_HEADER: &str = "oarlock-store";
const MAX_HEAD_BYTES: usize = 16 << 10;
const MAX_TOTAL_BYTES: usize = 256 << 20;
/// What an entry counts for besides its value, so that empty values cannot pile up without end.
const ENTRY_BYTES: usize = 512;
const MAX_CONNECTIONS: usize = 256;
const CONNECTION_LIFETIME: Duration = Duration::from_secs(10);
const ACCEPT_RETRY: Duration = Duration::from_millis(10);

/// Serves until it is dropped.
pub(crate) struct Server {
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

/// How a store and its ranks know each other.
#[derive(Clone)]
pub(crate) struct Admission {
    /// For a store that takes a free port after the job's, the job's port. Otherwise 0.
    pub label: u16,
    pub authorization: String,
}

struct State {
    admission: Admission,
    /// The values, and the bytes that they count for.
    entries: Mutex<(HashMap<String, Bytes>, usize)>,
}

impl Server {
    pub fn start(address: SocketAddr, admission: Admission) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = runtime.block_on(TcpListener::bind(address))?;
        runtime.spawn(accept(listener, Arc::new(State { admission, entries: Mutex::default() })));
        let (stop, stopped) = oneshot::channel();
        let thread = std::thread::Builder::new().name("oarlock-store".into());
        Ok(Self { running: Some((stop, thread.spawn(move || _ = runtime.block_on(stopped))?)) })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

async fn accept(listener: TcpListener, state: Arc<State>) {
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(permit) = Arc::clone(&permits).acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_RETRY).await;
            continue;
        };
        let state = Arc::clone(&state);
        tokio::spawn(async move {
            let service = service_fn(|request| async {
                let (status, body) = state.answer(request).await;
                let mut response = Response::new(Full::new(body));
                *response.status_mut() = status;
                response.headers_mut().insert(LABEL_HEADER, HeaderValue::from(state.admission.label));
                Ok::<_, Infallible>(response)
            });
            let connection = http1::Builder::new()
                .keep_alive(false)
                .max_buf_size(MAX_HEAD_BYTES)
                .serve_connection(TokioIo::new(stream), service);
            // A connection that breaks or dawdles is its client's concern.
            let _ = tokio::time::timeout(CONNECTION_LIFETIME, connection).await;
            drop(permit);
        });
    }
}

impl State {
    async fn answer(&self, request: Request<Incoming>) -> (StatusCode, Bytes) {
        let (head, body) = request.into_parts();
        let given = head.headers.get(AUTHORIZATION).map_or(&[][..], |value| value.as_bytes());
        if !bool::from(given.ct_eq(self.admission.authorization.as_bytes())) {
            return (StatusCode::UNAUTHORIZED, "the token is not this job's".into());
        }
        let Some(key) = head.uri.path().strip_prefix('/').filter(|key| is_valid_key(key)) else {
            return (StatusCode::BAD_REQUEST, "a key is letters, digits, - and _".into());
        };
        let too_large = (StatusCode::PAYLOAD_TOO_LARGE, "a value may have at most 1 MiB".into());
        match head.method {
            Method::GET => self.get(key),
            Method::PUT | Method::POST if body.size_hint().lower() > MAX_VALUE_BYTES as u64 => too_large,
            Method::PUT | Method::POST => match Limited::new(body, MAX_VALUE_BYTES).collect().await {
                // A copy, since a slice of the connection's buffer would keep all of it alive.
                Ok(value) => {
                    self.set(key, Bytes::copy_from_slice(&value.to_bytes()), head.method == Method::POST)
                }
                Err(_) => too_large,
            },
            _ => (StatusCode::METHOD_NOT_ALLOWED, "the store takes GET, PUT and POST".into()),
        }
    }

    fn get(&self, key: &str) -> (StatusCode, Bytes) {
        match self.entries.lock().unwrap_or_else(PoisonError::into_inner).0.get(key) {
            Some(value) => (StatusCode::OK, value.clone()),
            None => (StatusCode::NOT_FOUND, Bytes::new()),
        }
    }

    fn set(&self, key: &str, value: Bytes, replaces: bool) -> (StatusCode, Bytes) {
        let (values, bytes) = &mut *self.entries.lock().unwrap_or_else(PoisonError::into_inner);
        let others = match values.get(key) {
            Some(_) if !replaces => return (StatusCode::CONFLICT, Bytes::new()),
            Some(old) => *bytes - old.len() - ENTRY_BYTES,
            None => *bytes,
        };
        if others + value.len() + ENTRY_BYTES > MAX_TOTAL_BYTES {
            return (StatusCode::INSUFFICIENT_STORAGE, "the store is full".into());
        }
        *bytes = others + value.len() + ENTRY_BYTES;
        values.insert(key.to_owned(), value);
        (StatusCode::CREATED, Bytes::new())
    }
}
