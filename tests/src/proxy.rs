//! A TCP proxy on loopback that drops connections in mid-call.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

/// Forwards to one address until it is dropped.
#[derive(Debug)]
pub struct Proxy {
    address: SocketAddr,
    shared: Arc<Shared>,
}

#[derive(Debug, Default)]
struct Shared {
    lost_requests: AtomicUsize,
    lost_replies: AtomicUsize,
    is_closed: AtomicBool,
}

impl Proxy {
    /// Each connection is cut after up to `reads` reads in one direction, which alternates. Half of
    /// the last read gets through.
    pub fn start(target: SocketAddr, reads: usize) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let proxy = Self { address: listener.local_addr()?, shared: Arc::default() };
        let (shared, mut random) = (Arc::clone(&proxy.shared), ChaCha8Rng::seed_from_u64(3));
        std::thread::spawn(move || {
            let callers =
                listener.incoming().flatten().take_while(|_| !shared.is_closed.load(Ordering::SeqCst));
            for (number, caller) in callers.enumerate() {
                let Ok(server) = TcpStream::connect(target) else { continue };
                let (ends, lifetime) = (Arc::new([caller, server]), random.random_range(reads / 2..=reads));
                for from in [0, 1] {
                    let (ends, shared) = (Arc::clone(&ends), Arc::clone(&shared));
                    let lifetime = if number % 2 == from { lifetime } else { usize::MAX };
                    std::thread::spawn(move || {
                        if forward(&ends[from], &ends[1 - from], lifetime).is_ok() {
                            [&shared.lost_requests, &shared.lost_replies][from]
                                .fetch_add(1, Ordering::SeqCst);
                        }
                        ends.iter().for_each(|end| _ = end.shutdown(Shutdown::Both));
                    });
                }
            }
        });
        Ok(proxy)
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// How often it has cut a connection amid a request, and amid a reply.
    pub fn cuts(&self) -> [usize; 2] {
        [&self.shared.lost_requests, &self.shared.lost_replies].map(|count| count.load(Ordering::SeqCst))
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.is_closed.store(true, Ordering::SeqCst);
        // This wakes the thread that accepts.
        let _ = TcpStream::connect(self.address);
    }
}

/// Succeeds if the connection lived to be cut.
fn forward(mut from: &TcpStream, mut to: &TcpStream, reads: usize) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    to.set_nodelay(true)?;
    for left in (0..reads).rev() {
        match from.read(&mut buffer)? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            count => to.write_all(&buffer[..if left == 0 { count / 2 } else { count }])?,
        }
    }
    Ok(())
}
