//! Data that stays on the GPU.

use std::sync::Arc;

use anyhow::Result;
use oarlock_cuda::Cuda;
use oarlock_cuda_sim::Simulator;
use oarlock_engine::{
    DType, Executable, Feed, Ops, Place, Resident, Runtime, RuntimeBuilder, Tensor, VarType,
};
use oarlock_tests::values::tensor;

use crate::simulated;

const MIB: usize = 1 << 20;
const WIDTH: usize = 256;

/// A program that hands its input back, as `f32`.
struct Echo {
    runtime: Runtime,
    executable: Executable,
}

impl Echo {
    fn new(builder: RuntimeBuilder, ty: VarType) -> Result<Self> {
        let mut runtime = builder.build()?;
        let mut program = runtime.program();
        let copy = program.input("x", ty).and_then(|x| program.cast(x, DType::F32))?;
        program.name(copy, "copy")?;
        Ok(Self { executable: runtime.compile(&program)?, runtime })
    }

    fn run(&mut self, feed: &Feed<'_>) -> Result<Tensor> {
        self.runtime.run(&self.executable, feed, &["copy"])?.tensor("copy").cloned()
    }

    /// Checks a batch, and returns the bytes that the host sent for it.
    fn bytes_sent(&mut self, simulator: &Simulator, data: &Resident) -> Result<usize> {
        let (before, rows) = (simulator.counts().sent_bytes, [7, 0, 7, 3]);
        let expected = tensor(&[4, WIDTH], |index| (rows[index / WIDTH] * WIDTH + index % WIDTH) as f32);
        assert_eq!(self.run(&Feed::new().with_resident("x", data).select(&rows))?, expected);
        Ok(simulator.counts().sent_bytes - before)
    }
}

fn counting(bytes: usize) -> Resident {
    Resident::new(tensor(&[bytes / 4 / WIDTH, WIDTH], |index| index as f32))
}

fn on_small_gpu() -> Result<(Arc<Simulator>, Echo)> {
    let simulator = Simulator::new(1, 0);
    simulator.limit_memory(MIB);
    let echo = Echo::new(simulated(&simulator, Cuda::places([0])), VarType::rows(DType::F32, [WIDTH]))?;
    Ok((simulator, echo))
}

/// For a real GPU too.
pub fn any_rows_come_as_from_the_host(builder: &dyn Fn() -> RuntimeBuilder) -> Result<()> {
    let mut bytes = Tensor::zeros(DType::Bool, [9, 3])?;
    bytes.as_bytes_mut().iter_mut().step_by(4).for_each(|byte| *byte = 1);
    for data in [tensor(&[9, 8], |index| index as f32), tensor(&[9, 3], |index| index as f32), bytes] {
        let mut by_rows = Echo::new(builder(), VarType::rows(data.dtype(), &data.shape()[1..]))?;
        let mut whole = Echo::new(builder(), data.var_type())?;
        let resident = Resident::new(data.clone());
        let [plain, kept] = [Feed::new().with("x", &data), Feed::new().with_resident("x", &resident)];
        assert_eq!(whole.run(&kept)?, whole.run(&plain)?);
        let choices: [fn(Feed<'_>) -> Feed<'_>; 5] = [
            |feed| feed,
            |feed| feed.range(2..7),
            |feed| feed.select(&[8, 0, 3, 3, 5]),
            |feed| feed.select(&[4]),
            |feed| feed.select(&[]),
        ];
        for choose in choices {
            assert_eq!(by_rows.run(&choose(kept.clone()))?, by_rows.run(&choose(plain.clone()))?);
        }
    }
    Ok(())
}

#[test]
fn rows_of_any_size_are_gathered_on_each_gpu() -> Result<()> {
    any_rows_come_as_from_the_host(&|| simulated(&Simulator::new(2, 0), Cuda::places([0, 1])))
}

#[test]
fn data_that_fits_travels_once_and_leaves_with_its_owner() -> Result<()> {
    let (simulator, mut echo) = on_small_gpu()?;
    // The second fits only if the first has gone.
    for data in [MIB / 2; 2].map(counting) {
        assert_eq!([echo.bytes_sent(&simulator, &data)?, echo.bytes_sent(&simulator, &data)?], [MIB / 2, 0]);
    }
    drop(echo);
    assert_eq!(simulator.counts().live, 0);
    Ok(())
}

#[test]
fn data_that_would_fill_the_gpu_comes_batch_by_batch() -> Result<()> {
    let ((simulator, mut echo), data) = (on_small_gpu()?, counting(MIB * 7 / 8));
    assert_eq!([echo.bytes_sent(&simulator, &data)?, echo.bytes_sent(&simulator, &data)?], [16 * WIDTH; 2]);
    Ok(())
}

#[test]
fn a_copy_gives_way_to_any_other_need() -> Result<()> {
    // The smaller value would fit beside the copy, but leave NVIDIA's libraries no room.
    for bytes in [MIB * 7 / 8, MIB * 7 / 16] {
        let ((simulator, mut echo), data) = (on_small_gpu()?, counting(MIB / 2));
        assert_eq!(echo.bytes_sent(&simulator, &data)?, MIB / 2);
        echo.runtime.local_scope(Place(0))?.set("large", tensor(&[bytes / 4], |_| 1.0))?;
        assert_eq!(echo.bytes_sent(&simulator, &data)?, 16 * WIDTH);
    }
    Ok(())
}
