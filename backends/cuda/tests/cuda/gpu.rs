//! What only a real GPU can show. `scripts/gpu-run` runs these.
#![allow(unsafe_code)]

use std::convert::identity;
use std::process::Command as Process;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, fs, slice, thread};

use anyhow::{Context, Result, ensure};
use oarlock_cuda::Cuda;
use oarlock_cuda::seam::{self, Command, NcclCall, NcclId, NcclMember, NcclOp};
use oarlock_engine::handles::Reduction;
use oarlock_engine::{DType, Runtime, RuntimeBuilder};
use oarlock_rendezvous::{JobOptions, Rendezvous};

use crate::workloads::BENCHMARKS;
use crate::{failures, pipeline, resident, steady};

const TIMEOUT: Duration = Duration::from_secs(40);
const RANK: &str = "OARLOCK_TEST_RANK";

fn open(cuda: Cuda) -> RuntimeBuilder {
    Runtime::builder().devices(cuda.open().unwrap_or_else(|error| panic!("{error:#}")))
}

fn on_first_gpu(places: usize) -> RuntimeBuilder {
    open(Cuda::places(vec![0; places]))
}

mod op_handles {
    oarlock_tests::op_handle_tests!(super::on_first_gpu, ignore = "needs a GPU");
    oarlock_tests::tensor_op_tests!(super::on_first_gpu, ignore = "needs a GPU");
}

#[test]
#[ignore = "needs a GPU"]
fn nothing_is_frozen_into_a_graph() -> Result<()> {
    pipeline::replays_follow_the_step_count_the_rate_and_the_condition(on_first_gpu(2))
}

#[test]
#[ignore = "needs a GPU"]
fn bad_data_closes_the_gate() -> Result<()> {
    failures::bad_data_is_named_and_changes_nothing(&|| on_first_gpu(2))
}

#[test]
#[ignore = "needs a GPU"]
fn the_benchmarks_train_as_on_the_cpu() -> Result<()> {
    for (workload, places) in BENCHMARKS.into_iter().flat_map(|workload| [(workload, 1), (workload, 2)]) {
        let passes = workload.passes(4, 6)?;
        workload.assert_like_cpu(
            &workload.results(on_first_gpu(places), &passes, identity)?,
            &passes,
            identity,
        )?;
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn sizes_may_change_between_replays() -> Result<()> {
    steady::batches_and_passes_may_outgrow_their_bounds(&|| on_first_gpu(2))?;
    steady::compression_follows_its_schedule(on_first_gpu(2), &mut || ())
}

#[test]
#[ignore = "needs a GPU"]
fn resident_rows_are_gathered() -> Result<()> {
    resident::any_rows_come_as_from_the_host(&|| on_first_gpu(2))
}

#[test]
#[ignore = "needs a GPU"]
fn a_full_gpu_is_an_error() -> Result<()> {
    let devices = Cuda::places([0]).open()?;
    let buffer = oarlock_engine::extend::Buffer::zeroed(devices.contexts[0].memory(), 1 << 42);
    oarlock_tests::assert_fails(buffer, &["cannot allocate", "4096.00 GiB needed"]);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn nccl_with_one_rank() -> Result<()> {
    [false, true].into_iter().try_for_each(|graphs| {
        let cuda = Cuda::places([0]).nccl(true).graphs(graphs).timeout(TIMEOUT);
        pipeline::replays_follow_the_step_count_the_rate_and_the_condition(open(cuda))
    })
}

/// Starts itself once for each rank. On one GPU, which NCCL would refuse, the ranks claim to be on
/// different hosts, and talk over the loopback interface.
#[test]
#[ignore = "needs a GPU"]
fn nccl_with_two_processes() -> Result<()> {
    const ID_FILE: &str = "OARLOCK_TEST_ID_FILE";
    if let (Ok(path), Ok(rank)) = (env::var(ID_FILE), env::var(RANK)) {
        return all_reduce_as(rank.parse()?, &path);
    }
    let folder = tempfile::tempdir()?;
    as_two_ranks("gpu::nccl_with_two_processes", |process, rank| {
        process.env(ID_FILE, folder.path().join("id")).env("NCCL_HOSTID", format!("oarlock-{rank}"));
        process.env("NCCL_SOCKET_IFNAME", "lo").env("NCCL_IB_DISABLE", "1")
    })
}

/// Starts itself once for each of two GPUs, and has the two ranks train together.
#[test]
#[ignore = "needs two GPUs"]
fn nccl_ranks_replay_their_steps() -> Result<()> {
    const FOLDER: &str = "OARLOCK_TEST_FOLDER";
    if let (Ok(folder), Ok(rank)) = (env::var(FOLDER), env::var(RANK)) {
        let rank = rank.parse()?;
        let job =
            Arc::new(JobOptions::new(rank, 2, Rendezvous::Folder(folder.into())).timeout(TIMEOUT).join()?);
        return BENCHMARKS.into_iter().try_for_each(|workload| {
            let (devices, passes) =
                (Cuda::places([rank]).open_in_job(Arc::clone(&job))?, workload.passes(4, 6)?);
            let results = workload.results(Runtime::builder().devices(devices), &passes, identity)?;
            workload.assert_like_cpu(&results, &passes, identity)
        });
    }
    let folder = tempfile::tempdir()?;
    as_two_ranks("gpu::nccl_ranks_replay_their_steps", |process, _| process.env(FOLDER, folder.path()))
}

/// Runs a test in two processes at once.
fn as_two_ranks(test: &str, prepare: impl Fn(&mut Process, usize) -> &mut Process) -> Result<()> {
    let start = |rank: usize| {
        let mut process = Process::new(env::current_exe()?);
        prepare(process.args(["--ignored", "--exact", test]).env(RANK, rank.to_string()), rank).spawn()
    };
    let statuses = [start(0)?, start(1)?].map(|mut rank| rank.wait());
    ensure!(
        statuses.iter().all(|status| status.as_ref().is_ok_and(|status| status.success())),
        "{statuses:?}"
    );
    Ok(())
}

fn wait_until<T>(what: &str, attempt: impl Fn() -> Result<Option<T>>) -> Result<T> {
    let start = Instant::now();
    loop {
        if let Some(found) = attempt()? {
            return Ok(found);
        }
        ensure!(start.elapsed() < TIMEOUT, "{what} did not come within {TIMEOUT:?}");
        thread::sleep(Duration::from_millis(5));
    }
}

fn all_reduce_as(rank: usize, id_path: &str) -> Result<()> {
    const COUNT: usize = 1001;
    // SAFETY: every handle below is this driver's own, and none is released.
    let (driver, bytes) = (unsafe { seam::nvidia() }?, COUNT * size_of::<f32>());
    let gpu = rank.checked_rem(driver.gpu_count()).context("there is no GPU")?;
    driver.open(gpu)?;
    if rank == 0 {
        fs::write(id_path, driver.nccl_id()?)?;
    }
    let id =
        wait_until("the id", || Ok(fs::read(id_path).ok().and_then(|bytes| NcclId::try_from(bytes).ok())))?;
    let (communicator, stream) =
        (driver.nccl_join(&id, 2, &[NcclMember { gpu, rank }])?[0], driver.create_stream(gpu, false)?);
    let wait_for_nccl = |what| wait_until(what, || Ok(driver.nccl_is_ready(communicator)?.then_some(())));
    wait_for_nccl("the other rank")?;
    let (host, device) = (driver.allocate_pinned(gpu, bytes)?.raw, driver.allocate(gpu, bytes)?.raw);
    let op = NcclOp::AllReduce(Reduction::Sum);
    let call =
        NcclCall { communicator, stream, op, send: device, receive: device, count: COUNT, dtype: DType::F32 };
    // SAFETY: both allocations hold `COUNT` floats, and the host uses its own only on an idle stream.
    let sums = unsafe {
        (0..COUNT).for_each(|index| (host as *mut f32).add(index).write((index * (rank + 1)) as f32));
        driver.enqueue(stream, Command::Copy { from: host, to: device, bytes })?;
        driver.nccl_group(&[call])?;
        wait_for_nccl("the launch")?;
        driver.enqueue(stream, Command::Copy { from: device, to: host, bytes })?;
        wait_until("the sum", || {
            Ok(driver.nccl_is_ready(communicator).and(driver.is_idle(stream))?.then_some(()))
        })?;
        slice::from_raw_parts(host as *const f32, COUNT)
    };
    ensure!(sums.iter().enumerate().all(|(index, &sum)| sum == 3.0 * index as f32), "wrong sums: {sums:?}");
    Ok(())
}
