//! The functions and structs of `shim.cc`.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::AtomicBool;

use oarlock_rendezvous::Symptom;

#[repr(C)]
pub(crate) struct Failure {
    peer: c_int,
    is_silent: bool,
    message: [u8; 256],
}

#[repr(C)]
pub(crate) struct Address {
    pub length: usize,
    pub bytes: [u8; 512],
}

#[repr(C)]
pub(crate) struct FoldCall {
    pub state: *const c_void,
    pub apply: unsafe extern "C" fn(*const c_void, *mut u8, *const u8, usize),
}

pub(crate) type Raw = *mut c_void;

unsafe extern "C" {
    pub fn oarlock_gloo_open(
        rank: c_int,
        size: c_int,
        host: *const c_char,
        interface: *const c_char,
        patience_ms: u64,
        stop: *const AtomicBool,
        mesh: *mut Raw,
        failure: *mut Failure,
    ) -> bool;
    pub fn oarlock_gloo_close(mesh: Raw);
    pub fn oarlock_gloo_listen(
        mesh: Raw,
        peer: c_int,
        mailboxes: usize,
        mailbox_bytes: usize,
        address: *mut Address,
        failure: *mut Failure,
    ) -> bool;
    pub fn oarlock_gloo_connect(
        mesh: Raw,
        peer: c_int,
        address: *const u8,
        bytes: usize,
        limit_ms: u64,
        failure: *mut Failure,
    ) -> bool;
    pub fn oarlock_gloo_post(
        mesh: Raw,
        peer: c_int,
        data: *const u8,
        bytes: usize,
        failure: *mut Failure,
    ) -> bool;
    pub fn oarlock_gloo_collect(
        mesh: Raw,
        peer: c_int,
        mailbox: *mut *const u8,
        failure: *mut Failure,
    ) -> bool;
    pub fn oarlock_gloo_cancel(mesh: Raw, peer: c_int);
    pub fn oarlock_gloo_all_reduce(
        mesh: Raw,
        data: *mut u8,
        bytes: usize,
        element_bytes: usize,
        fold: FoldCall,
        failure: *mut Failure,
    ) -> bool;
    pub fn oarlock_gloo_broadcast(
        mesh: Raw,
        data: *mut u8,
        bytes: usize,
        root: c_int,
        failure: *mut Failure,
    ) -> bool;
    pub fn oarlock_gloo_all_gather(
        mesh: Raw,
        data: *mut u8,
        sizes: *const usize,
        failure: *mut Failure,
    ) -> bool;
}

/// Makes a call that says whether it succeeded, and otherwise describes its failure.
pub(crate) fn checked(call: impl FnOnce(*mut Failure) -> bool) -> Result<(), Symptom> {
    let mut failure = Failure { peer: -1, is_silent: false, message: [0; 256] };
    if call(&raw mut failure) {
        return Ok(());
    }
    let message = CStr::from_bytes_until_nul(&failure.message).unwrap_or_default().to_string_lossy();
    // Gloo starts its messages with a place in its source.
    let message =
        message.strip_prefix('[').and_then(|rest| rest.split_once("] ")).map_or(&*message, |cut| cut.1);
    Err(match usize::try_from(failure.peer) {
        Ok(peer) if failure.is_silent => Symptom::Silent(peer),
        Ok(peer) => Symptom::Closed(peer),
        Err(_) => Symptom::Other(message.to_owned()),
    })
}
