//! A safe face for `shim.cc`: one Gloo context, with a connection to every other rank.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::slice;

use anyhow::{Context, Error, Result, anyhow};
use oarlock_cpu::wire::{Fold, Order};
use oarlock_rendezvous::{Job, Symptom};

#[repr(C)]
struct Failure {
    peer: c_int,
    message: [u8; 256],
}

#[repr(C)]
struct StoreCalls {
    state: *mut c_void,
    set: unsafe extern "C" fn(*mut c_void, *const c_char, *const u8, usize) -> bool,
    get: unsafe extern "C" fn(*mut c_void, *const c_char, *mut usize) -> *const u8,
}

#[repr(C)]
struct Transfer {
    address: *mut u8,
    bytes: usize,
    slot: u64,
    peer: c_int,
    is_send: bool,
}

#[repr(C)]
struct FoldCall {
    state: *const c_void,
    apply: unsafe extern "C" fn(*const c_void, *mut u8, *const u8, usize),
}

unsafe extern "C" {
    fn oarlock_gloo_connect(
        rank: c_int,
        size: c_int,
        host: *const c_char,
        interface: *const c_char,
        timeout_ms: u64,
        store: StoreCalls,
        failure: *mut Failure,
    ) -> *mut c_void;
    fn oarlock_gloo_close(mesh: *mut c_void);
    fn oarlock_gloo_start(mesh: *mut c_void, transfer: Transfer, failure: *mut Failure) -> bool;
    fn oarlock_gloo_finish(mesh: *mut c_void, slot: u64, failure: *mut Failure) -> bool;
    fn oarlock_gloo_cancel(mesh: *mut c_void);
    fn oarlock_gloo_all_reduce(
        mesh: *mut c_void,
        address: *mut u8,
        bytes: usize,
        element_bytes: usize,
        fold: FoldCall,
        failure: *mut Failure,
    ) -> bool;
    fn oarlock_gloo_broadcast(
        mesh: *mut c_void,
        address: *mut u8,
        bytes: usize,
        root: c_int,
        failure: *mut Failure,
    ) -> bool;
}

/// After a failure, a mesh is only good for dropping, which closes its connections.
pub(crate) struct Mesh(NonNull<c_void>);

// SAFETY: a Gloo context is tied to no thread, and every use of it here takes `&mut`.
unsafe impl Send for Mesh {}

impl Mesh {
    /// Listens on `interface`, or else on the job's address, and connects to every rank.
    pub fn connect(job: &Job, interface: Option<&str>) -> Result<Self> {
        let host = CString::new(job.address().to_string())?;
        let device = CString::new(interface.unwrap_or_default())?;
        let mut bridge = StoreBridge { job, prefix: job.fresh_name("gloo"), value: Vec::new(), error: None };
        let store = StoreCalls { state: (&raw mut bridge).cast(), set: store_set, get: store_get };
        let (rank, size, timeout) =
            (job.rank() as c_int, job.size() as c_int, job.patience().as_millis() as u64);
        let mut mesh = ptr::null_mut();
        let connected = checked(|failure| {
            // SAFETY: the strings and the bridge outlive the call, and Gloo uses the store only in it.
            mesh = unsafe {
                oarlock_gloo_connect(rank, size, host.as_ptr(), device.as_ptr(), timeout, store, failure)
            };
            !mesh.is_null()
        });
        let connected = match (connected, bridge.error) {
            (_, Some(error)) => Err(error),
            (Err(Symptom::Other(message)), _) => Err(anyhow!(message)),
            _ => NonNull::new(mesh).map(Self).context("Gloo gave no context"),
        };
        let through = interface.map_or_else(|| job.address().to_string(), |name| format!("interface {name}"));
        connected.with_context(|| format!("rank {rank} cannot connect to the others through {through}"))
    }

    /// Lends `work` the means to send and receive. What it has not finished is cancelled.
    pub fn exchange<'memory, T>(&mut self, work: impl FnOnce(&mut Transfers<'_, 'memory>) -> T) -> T {
        work(&mut Transfers { mesh: self, memory: PhantomData })
    }

    /// Gloo's ring. Every rank must give as many bytes, or Gloo ends the process.
    pub fn all_reduce(&mut self, data: &mut [u8], fold: Fold) -> Result<(), Symptom> {
        let call = FoldCall { state: (&raw const fold).cast(), apply: apply_fold };
        let (mesh, address, bytes) = (self.0.as_ptr(), data.as_mut_ptr(), data.len());
        // SAFETY: the mesh is live, and Gloo lets go of `data` and `fold` before it returns.
        checked(|failure| unsafe {
            oarlock_gloo_all_reduce(mesh, address, bytes, fold.element_bytes, call, failure)
        })
    }

    /// Gloo's tree. Every rank must give as many bytes, or Gloo ends the process.
    pub fn broadcast(&mut self, data: &mut [u8], root: usize) -> Result<(), Symptom> {
        // SAFETY: the mesh is live, and Gloo lets go of `data` before it returns.
        checked(|failure| unsafe {
            oarlock_gloo_broadcast(self.0.as_ptr(), data.as_mut_ptr(), data.len(), root as c_int, failure)
        })
    }
}

impl Drop for Mesh {
    fn drop(&mut self) {
        // SAFETY: the mesh came from `connect`, and this is its last use.
        unsafe { oarlock_gloo_close(self.0.as_ptr()) }
    }
}

/// Transfers in progress, on memory that is borrowed for `'memory`. A send moves no data until its
/// peer has started a receive on the same slot, which may be longer but not shorter.
pub(crate) struct Transfers<'mesh, 'memory> {
    mesh: &'mesh mut Mesh,
    memory: PhantomData<&'memory mut &'memory [u8]>,
}

impl<'memory> Transfers<'_, 'memory> {
    pub fn send(&mut self, peer: usize, slot: u64, data: &'memory [u8]) -> Result<(), Symptom> {
        let (address, bytes) = (data.as_ptr().cast_mut(), data.len());
        self.start(Transfer { address, bytes, slot, peer: peer as c_int, is_send: true })
    }

    /// Like [`send`](Self::send), for memory that is wanted back before the exchange is over.
    pub fn lend(
        &mut self,
        peer: usize,
        slot: u64,
        data: &'memory mut [u8],
    ) -> Result<Pending<'memory>, Symptom> {
        self.start_pending(peer, slot, data, true)
    }

    /// The memory comes back from [`finish`](Self::finish), or when the exchange is over.
    pub fn receive(
        &mut self,
        peer: usize,
        slot: u64,
        data: &'memory mut [u8],
    ) -> Result<Pending<'memory>, Symptom> {
        self.start_pending(peer, slot, data, false)
    }

    /// Waits for every transfer on a slot, and gives back the memory of those in `pending`.
    pub fn finish<P: IntoIterator<Item = Pending<'memory>>>(
        &mut self,
        slot: u64,
        pending: P,
    ) -> Result<impl Iterator<Item = &'memory mut [u8]> + use<'memory, P>, Symptom> {
        let mesh = self.mesh.0;
        // SAFETY: the mesh is live, and so is the memory of its transfers.
        checked(|failure| unsafe { oarlock_gloo_finish(mesh.as_ptr(), slot, failure) })?;
        let pending: smallvec::SmallVec<[_; 8]> = pending.into_iter().collect();
        Ok(pending.into_iter().map(move |mut pending| {
            assert!(pending.slot == slot && pending.mesh == mesh, "this transfer has not finished");
            // SAFETY: the memory is ours for `'memory`, and Gloo has let go of this slot's.
            unsafe { pending.data.as_mut() }
        }))
    }

    fn start_pending(
        &mut self,
        peer: usize,
        slot: u64,
        data: &'memory mut [u8],
        is_send: bool,
    ) -> Result<Pending<'memory>, Symptom> {
        let data = NonNull::from(data);
        let (address, bytes) = (data.as_ptr().cast(), data.len());
        self.start(Transfer { address, bytes, slot, peer: peer as c_int, is_send })?;
        Ok(Pending { data, slot, mesh: self.mesh.0, memory: PhantomData })
    }

    fn start(&mut self, transfer: Transfer) -> Result<(), Symptom> {
        // SAFETY: the memory is borrowed for `'memory`, exclusively if Gloo writes it. `Mesh::exchange`
        // drops this exchange before that ends, and the drop makes Gloo let go.
        checked(|failure| unsafe { oarlock_gloo_start(self.mesh.0.as_ptr(), transfer, failure) })
    }
}

impl Drop for Transfers<'_, '_> {
    fn drop(&mut self) {
        // SAFETY: the mesh is live.
        unsafe { oarlock_gloo_cancel(self.mesh.0.as_ptr()) }
    }
}

/// Memory that Gloo may still be using.
pub(crate) struct Pending<'memory> {
    data: NonNull<[u8]>,
    slot: u64,
    mesh: NonNull<c_void>,
    memory: PhantomData<&'memory mut [u8]>,
}

fn checked(call: impl FnOnce(*mut Failure) -> bool) -> Result<(), Symptom> {
    let mut failure = Failure { peer: -1, message: [0; 256] };
    if call(&raw mut failure) {
        return Ok(());
    }
    let message = CStr::from_bytes_until_nul(&failure.message).unwrap_or_default().to_string_lossy();
    // Gloo starts its messages with a place in its source.
    let message =
        message.strip_prefix('[').and_then(|rest| rest.split_once("] ")).map_or(&*message, |cut| cut.1);
    Err(match usize::try_from(failure.peer) {
        Ok(peer) if message.starts_with("Timed out") => Symptom::Silent(peer),
        Ok(peer) => Symptom::Closed(peer),
        Err(_) => Symptom::Other(message.to_owned()),
    })
}

unsafe extern "C" fn apply_fold(state: *const c_void, into: *mut u8, other: *const u8, bytes: usize) {
    // SAFETY: `state` is the `Fold` in `all_reduce`; the shim passes two live ranges that are apart.
    let (fold, into, other) = unsafe {
        (*state.cast::<Fold>(), slice::from_raw_parts_mut(into, bytes), slice::from_raw_parts(other, bytes))
    };
    (fold.apply)(into, other, Order::OwnFirst);
}

/// The job's store, as Gloo's rendezvous uses it.
struct StoreBridge<'a> {
    job: &'a Job,
    prefix: String,
    value: Vec<u8>,
    error: Option<Error>,
}

impl StoreBridge<'_> {
    /// # Safety
    ///
    /// `state` is the bridge in `Mesh::connect`, which nothing else uses meanwhile, and `key` is a C string.
    unsafe fn with_key<'a>(state: *mut c_void, key: *const c_char) -> (&'a mut Self, String) {
        // SAFETY: as the caller promises.
        let (bridge, key) = unsafe { (&mut *state.cast::<Self>(), CStr::from_ptr(key).to_string_lossy()) };
        let key = format!("{}-{}", bridge.prefix, key.replace(|c: char| !c.is_ascii_alphanumeric(), "_"));
        (bridge, key)
    }
}

unsafe extern "C" fn store_set(
    state: *mut c_void,
    key: *const c_char,
    value: *const u8,
    bytes: usize,
) -> bool {
    // SAFETY: the shim passes back our state, with a C string.
    let (bridge, key) = unsafe { StoreBridge::with_key(state, key) };
    // SAFETY: these are a vector's contents, whose address may be null only if it is empty.
    let value = if bytes == 0 { &[] } else { unsafe { slice::from_raw_parts(value, bytes) } };
    bridge.error = bridge.job.publish(&key, value).err();
    bridge.error.is_none()
}

unsafe extern "C" fn store_get(state: *mut c_void, key: *const c_char, bytes: *mut usize) -> *const u8 {
    // SAFETY: the shim passes back our state, with a C string.
    let (bridge, key) = unsafe { StoreBridge::with_key(state, key) };
    // Gloo's keys end with the rank that sets them.
    let rank = key.rsplit(['-', '_']).next().unwrap_or_default();
    match bridge
        .job
        .wait_for(&key)
        .and_then(|value| value.with_context(|| format!("rank {rank} gave no address")))
    {
        Ok(value) => {
            bridge.value = value;
            // SAFETY: the shim passes the address of a local.
            unsafe { bytes.write(bridge.value.len()) };
            bridge.value.as_ptr()
        }
        Err(error) => {
            bridge.error = Some(error);
            ptr::null()
        }
    }
}
