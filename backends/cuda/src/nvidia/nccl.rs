//! NCCL's functions, which are looked up when a communicator is first needed.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::{ptr, thread};

use anyhow::{Result, bail};
use cudarc::nccl::sys::{cudaStream_t, ncclComm_t, ncclDataType_t, ncclRedOp_t, ncclUniqueId};
use oarlock_backend::Reduction;
use oarlock_ir::DType;

use super::libraries::{Wanted, functions};
use super::needs::Wheel;
use crate::driver::{Handle, NcclCall, NcclId, NcclMember, NcclOp};

const NCCL: Wanted = Wanted {
    title: "NCCL",
    files: &["libnccl.so.2"],
    companion: None,
    wheel: Wheel::Separate("nvidia-nccl"),
    check: |_, _| Ok(()),
};

/// An `ncclResult_t`. It is no enum here, since later versions add values.
type Status = c_int;
type Source = *const c_void;
type Target = *mut c_void;

/// `ncclInProgress`: a thread of NCCL's goes on with the call.
const IN_PROGRESS: Status = 7;

/// `ncclConfig_t` as NCCL 2.14 has it. Later versions read `size` and `version`, and take their
/// defaults for the fields that they added.
#[repr(C)]
pub(super) struct Config {
    size: usize,
    magic: c_uint,
    version: c_uint,
    blocking: c_int,
}

functions! {
    Nccl from NCCL, "2.14";
    get_version = "ncclGetVersion" (*mut c_int) -> Status;
    get_unique_id = "ncclGetUniqueId" (*mut ncclUniqueId) -> Status;
    error_string = "ncclGetErrorString" (Status) -> *const c_char;
    last_error = "ncclGetLastError" (ncclComm_t) -> *const c_char;
    init_rank = "ncclCommInitRankConfig" (*mut ncclComm_t, c_int, ncclUniqueId, c_int, *mut Config) -> Status;
    async_error = "ncclCommGetAsyncError" (ncclComm_t, *mut Status) -> Status;
    abort = "ncclCommAbort" (ncclComm_t) -> Status;
    destroy = "ncclCommDestroy" (ncclComm_t) -> Status;
    group_start = "ncclGroupStart" () -> Status;
    group_end = "ncclGroupEnd" () -> Status;
    all_reduce = "ncclAllReduce" (Source, Target, usize, ncclDataType_t, ncclRedOp_t, ncclComm_t, cudaStream_t) -> Status;
    reduce = "ncclReduce" (Source, Target, usize, ncclDataType_t, ncclRedOp_t, c_int, ncclComm_t, cudaStream_t) -> Status;
    broadcast = "ncclBroadcast" (Source, Target, usize, ncclDataType_t, c_int, ncclComm_t, cudaStream_t) -> Status;
    all_gather = "ncclAllGather" (Source, Target, usize, ncclDataType_t, ncclComm_t, cudaStream_t) -> Status;
    reduce_scatter = "ncclReduceScatter" (Source, Target, usize, ncclDataType_t, ncclRedOp_t, ncclComm_t, cudaStream_t) -> Status;
}

impl Nccl {
    pub fn version(&self) -> Result<String> {
        let mut code = 0;
        // SAFETY: the pointer is valid.
        self.check(unsafe { (self.get_version)(&mut code) })?;
        Ok(format!("{}.{}.{}", code / 10_000, code / 100 % 100, code % 100))
    }

    pub(super) fn new_id(&self) -> Result<NcclId> {
        let mut id = ncclUniqueId { internal: [0; 128] };
        // SAFETY: the pointer is valid.
        self.check(unsafe { (self.get_unique_id)(&mut id) })?;
        Ok(bytemuck::cast(id.internal))
    }

    /// Starts to make communicators that never block. `enter` makes a GPU's context current.
    pub(super) fn join(
        &self,
        id: NcclId,
        size: usize,
        members: &[NcclMember],
        enter: impl Fn(usize) -> Result<()>,
    ) -> Result<Vec<Handle>> {
        let id = ncclUniqueId { internal: bytemuck::cast(id) };
        let mut config =
            Config { size: size_of::<Config>(), magic: 0xcafe_beef, version: 21_400, blocking: 0 };
        let config = &raw mut config;
        // NCCL fills these in at once, but older versions go on using them from their own thread.
        let slots: *mut ncclComm_t = vec![ptr::null_mut(); members.len()].leak().as_mut_ptr();
        self.grouped(|| {
            members.iter().enumerate().try_for_each(|(index, &NcclMember { gpu, rank })| {
                enter(gpu)?;
                // SAFETY: the slot is never freed, and the configuration outlasts the group.
                self.check(unsafe {
                    (self.init_rank)(slots.add(index), size.try_into()?, id, rank.try_into()?, config)
                })
            })
        })?;
        // SAFETY: there is a slot for each member.
        let raw = |index| unsafe { slots.add(index).read() } as u64;
        Ok(members
            .iter()
            .enumerate()
            .map(|(index, member)| Handle { gpu: member.gpu, raw: raw(index) })
            .collect())
    }

    /// # Safety
    ///
    /// As for `Driver::nccl_group`.
    pub(super) unsafe fn group(&self, calls: &[NcclCall]) -> Result<()> {
        // SAFETY: the caller's promise.
        self.grouped(|| calls.iter().try_for_each(|call| unsafe { self.call(call) }))
    }

    /// # Safety
    ///
    /// As for `group`.
    unsafe fn call(&self, call: &NcclCall) -> Result<()> {
        let (send, receive, count) = (call.send as Source, call.receive as Target, call.count);
        let (dtype, comm, stream) =
            (data_type(call.dtype)?, call.communicator.raw as _, call.stream.raw as _);
        // SAFETY: the caller of `group` vouches for the buffers and the handles.
        self.check(unsafe {
            match call.op {
                NcclOp::AllReduce(reduction) => {
                    (self.all_reduce)(send, receive, count, dtype, operator(reduction)?, comm, stream)
                }
                NcclOp::Reduce { reduction, root } => {
                    let operator = operator(reduction)?;
                    (self.reduce)(send, receive, count, dtype, operator, root as c_int, comm, stream)
                }
                NcclOp::Broadcast { root } => {
                    (self.broadcast)(send, receive, count, dtype, root as c_int, comm, stream)
                }
                NcclOp::AllGather => (self.all_gather)(send, receive, count, dtype, comm, stream),
                NcclOp::ReduceScatter(reduction) => {
                    (self.reduce_scatter)(send, receive, count, dtype, operator(reduction)?, comm, stream)
                }
            }
        })
    }

    pub(super) fn is_ready(&self, communicator: Handle) -> Result<bool> {
        let mut status = 0;
        // SAFETY: the communicator is live, and the pointer is valid.
        self.check(unsafe { (self.async_error)(communicator.raw as _, &mut status) })?;
        self.check(status).map(|()| status != IN_PROGRESS)
    }

    /// # Safety
    ///
    /// The communicators are live, and are not used again.
    pub(super) unsafe fn abort(&'static self, communicators: &[Handle]) {
        // An abort can wait for the other ranks' aborts, and for graphs that hold the communicator
        // to be destroyed. So each gets a thread, and nothing waits for these.
        for &communicator in communicators {
            // SAFETY: the caller's promise.
            let _ = thread::Builder::new().spawn(move || unsafe { (self.abort)(communicator.raw as _) });
        }
    }

    /// # Safety
    ///
    /// As for `abort`; and its work is done.
    pub(super) unsafe fn destroy(&self, communicator: Handle) {
        // SAFETY: the caller's promise.
        unsafe { (self.destroy)(communicator.raw as _) };
    }

    /// Ends the group even after a failure, or every later call of this thread would join it.
    fn grouped(&self, calls: impl FnOnce() -> Result<()>) -> Result<()> {
        // SAFETY: it takes no arguments.
        self.check(unsafe { (self.group_start)() })?;
        let made = calls();
        // SAFETY: this thread has a group open.
        made.and(self.check(unsafe { (self.group_end)() }))
    }

    fn check(&self, status: Status) -> Result<()> {
        if status == 0 || status == IN_PROGRESS {
            return Ok(());
        }
        // SAFETY: both give static strings that end in NUL; `ncclGetLastError` ignores its argument.
        let [summary, detail] = unsafe {
            [(self.error_string)(status), (self.last_error)(ptr::null_mut())]
                .map(|text| CStr::from_ptr(text).to_string_lossy())
        };
        bail!("NCCL failed: {summary}. {}", detail.trim())
    }
}

fn data_type(dtype: DType) -> Result<ncclDataType_t> {
    Ok(match dtype {
        DType::F16 => ncclDataType_t::ncclFloat16,
        DType::BF16 => ncclDataType_t::ncclBfloat16,
        DType::F32 => ncclDataType_t::ncclFloat32,
        DType::F64 => ncclDataType_t::ncclFloat64,
        DType::I32 => ncclDataType_t::ncclInt32,
        DType::I64 => ncclDataType_t::ncclInt64,
        DType::Bool => ncclDataType_t::ncclUint8,
        other => bail!("NCCL has no {other}"),
    })
}

fn operator(reduction: Reduction) -> Result<ncclRedOp_t> {
    Ok(match reduction {
        Reduction::Sum => ncclRedOp_t::ncclSum,
        Reduction::Mean => ncclRedOp_t::ncclAvg,
        Reduction::Min => ncclRedOp_t::ncclMin,
        Reduction::Max => ncclRedOp_t::ncclMax,
        other => bail!("NCCL has no {} reduction", other.name()),
    })
}
