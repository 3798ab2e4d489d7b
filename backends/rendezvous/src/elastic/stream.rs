//! Bytes from one rank straight to others, for state that is too large for the store.

use std::io::{self, BufReader, BufWriter, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use subtle::ConstantTimeEq;

use crate::job::Job;
use crate::store::poll;
use crate::token;

const KEY: &str = "stream";
/// How often a wait looks whether the generation has broken up.
const SLICE: Duration = Duration::from_millis(100);
/// A caller that takes longer to show the secret is not one of the ranks.
const GREETING_TIME: Duration = Duration::from_secs(2);
const BUFFER_BYTES: usize = 1 << 18;

pub(super) fn send(
    job: &Job,
    receivers: &[usize],
    mut send: impl FnMut(usize, &mut dyn Write) -> Result<()>,
) -> Result<()> {
    let (listener, secret) = (TcpListener::bind((job.address(), 0))?, token::random()?);
    listener.set_nonblocking(true)?;
    job.publish(KEY, format!("{} {secret}", listener.local_addr()?).as_bytes())?;
    let mut waiting = receivers.to_vec();
    while !waiting.is_empty() {
        let caller = poll(Instant::now() + job.patience(), || {
            job.alarm.check()?;
            let Ok((stream, _)) = listener.accept() else { return Ok(None) };
            let rank = rank_of(&stream, &secret).and_then(|rank| waiting.iter().position(|&it| it == rank));
            Ok(rank.map(|at| (stream, at)))
        })?;
        let (stream, at) = caller.context("a rank has not come for the state")?;
        let mut writer = BufWriter::with_capacity(BUFFER_BYTES, Patient::new(job, stream)?);
        send(waiting.swap_remove(at), &mut writer)?;
        writer.flush()?;
    }
    Ok(())
}

fn rank_of(mut stream: &TcpStream, secret: &str) -> Option<usize> {
    let (mut shown, mut rank) = (vec![0; secret.len()], [0; 8]);
    stream.set_nonblocking(false).and_then(|()| stream.set_read_timeout(Some(GREETING_TIME))).ok()?;
    stream.read_exact(&mut shown).and_then(|()| stream.read_exact(&mut rank)).ok()?;
    bool::from(shown.ct_eq(secret.as_bytes())).then_some(u64::from_le_bytes(rank) as usize)
}

pub(super) fn receive(job: &Job) -> Result<impl Read> {
    let offer = String::from_utf8(job.wait_for(KEY)?.context("no rank has offered the state")?)?;
    let (address, secret) = offer.split_once(' ').context("the job's store is damaged")?;
    let (address, patience): (SocketAddr, _) = (address.parse()?, job.patience());
    let stream = job.unless_broken(move || Ok(TcpStream::connect_timeout(&address, patience)?));
    let stream =
        stream.with_context(|| format!("cannot reach the rank with the state at {address}: see --bind"))?;
    let mut stream = Patient::new(job, stream)?;
    stream.write_all(&[secret.as_bytes(), &(job.rank() as u64).to_le_bytes()].concat())?;
    Ok(BufReader::with_capacity(BUFFER_BYTES, stream))
}

/// A stream whose waits end at the job's timeout, or when the generation breaks up.
struct Patient<'a> {
    job: &'a Job,
    stream: TcpStream,
}

impl<'a> Patient<'a> {
    fn new(job: &'a Job, stream: TcpStream) -> io::Result<Self> {
        stream.set_read_timeout(Some(SLICE))?;
        stream.set_write_timeout(Some(SLICE))?;
        Ok(Self { job, stream })
    }

    fn wait(&mut self, mut transfer: impl FnMut(&mut TcpStream) -> io::Result<usize>) -> io::Result<usize> {
        let deadline = Instant::now() + self.job.patience();
        while Instant::now() < deadline {
            match transfer(&mut self.stream) {
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) => {
                    self.job.alarm.check().map_err(io::Error::other)?;
                }
                result => return result,
            }
        }
        Err(io::Error::new(ErrorKind::TimedOut, "the other rank has fallen silent"))
    }
}

impl Read for Patient<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.wait(|stream| stream.read(buffer))
    }
}

impl Write for Patient<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.wait(|stream| stream.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
