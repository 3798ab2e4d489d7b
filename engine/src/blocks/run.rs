//! Calls the steps of a fused op on one block of rows after another.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use oarlock_backend::internal::{KernelFn, RawOperand};
use oarlock_backend::{ALIGNMENT, Args, Buffer, Memory};
use oarlock_cpu::HostMemory;

use super::clock::StepClock;
use super::layout::{BlockLayout, Home};

/// All fused ops that a thread runs use the same scratch memory, which therefore stays in its cache.
const SCRATCH_BYTES: usize = 4 << 20;

thread_local! {
    static SCRATCH: RefCell<Vec<u8>> = RefCell::new(vec![0; SCRATCH_BYTES + ALIGNMENT]);
}

/// Allocates the calling thread's scratch memory now, and not in the middle of some later step.
pub(crate) fn prepare_thread() {
    SCRATCH.with(|_| {});
    oarlock_cpu::prepare_thread();
}

/// Room for one step's operands, so that a run allocates nothing.
struct Operands(Vec<RawOperand>);

// SAFETY: the pointers are used only during the run that has just written them.
unsafe impl Send for Operands {}

/// One part of a fused op.
pub(super) struct Runner {
    layout: Arc<BlockLayout>,
    kernels: Vec<Option<KernelFn>>,
    clock: Arc<StepClock>,
    rows: Range<usize>,
    block_rows: usize,
    offsets: Vec<usize>,
    /// For blocks that are too large for the thread's scratch memory.
    own_scratch: Option<Buffer>,
    operands: Operands,
}

impl Runner {
    pub fn new(
        layout: Arc<BlockLayout>,
        kernels: Vec<Option<KernelFn>>,
        clock: Arc<StepClock>,
        rows: Range<usize>,
        most_rows: usize,
    ) -> Result<Self> {
        let block_rows = rows.len().div_ceil(rows.len().div_ceil(most_rows).max(1)).max(1);
        let (offsets, bytes) = layout.scratch_offsets(block_rows);
        let host = || Arc::new(HostMemory::default()) as Arc<dyn Memory>;
        let own_scratch = (bytes > SCRATCH_BYTES).then(|| Buffer::zeroed(&host(), bytes)).transpose()?;
        let operands =
            Vec::with_capacity(layout.steps.iter().map(|step| step.operands.len()).max().unwrap_or(0));
        Ok(Self {
            layout,
            kernels,
            clock,
            rows,
            block_rows,
            offsets,
            own_scratch,
            operands: Operands(operands),
        })
    }

    /// `args` are the part's rows of the op's operands.
    pub fn run(&mut self, args: &mut Args<'_>) -> Result<()> {
        let outer = args.raw();
        self.check(outer)?;
        SCRATCH.with_borrow_mut(|shared| {
            let shared = shared.as_mut_ptr().wrapping_add(shared.as_ptr().align_offset(ALIGNMENT));
            let scratch = self.own_scratch.as_ref().map_or(shared, Buffer::address);
            // Without rows there is still one block, which starts the sums.
            (0..self.rows.len().max(1)).step_by(self.block_rows).try_for_each(|first| {
                let block = first..self.rows.len().min(first + self.block_rows);
                // SAFETY: the operands were checked, and `new` has seen to the size of the scratch memory.
                unsafe { self.run_block(outer, scratch, block) }
            })
        })
    }

    /// Makes sure that each operand is in host memory, and has the dtype and size of its cell.
    fn check(&self, [inputs, outputs]: [&[RawOperand]; 2]) -> Result<()> {
        for cell in &self.layout.cells {
            let operand = match cell.home {
                Home::Input(index) => inputs.get(index),
                Home::Output(index) => outputs.get(index),
                Home::Scratch => continue,
            };
            let expected =
                (cell.bytes.checked_mul(if cell.has_rows { self.rows.len() } else { 1 }), cell.dtype);
            match operand {
                Some(&RawOperand::Fixed { bytes, dtype, is_host: true, .. })
                    if (Some(bytes), dtype) == expected => {}
                _ => bail!("an operand does not fit the fused op"),
            }
        }
        Ok(())
    }

    /// # Safety
    ///
    /// The operands are this call's and have passed `check`, the block is among their rows, and `scratch`
    /// is this call's alone, with room for the offsets.
    unsafe fn run_block(
        &mut self,
        outer: [&[RawOperand]; 2],
        scratch: *mut u8,
        block: Range<usize>,
    ) -> Result<()> {
        let Self { layout, offsets, operands: Operands(operands), clock, .. } = self;
        let locate = |index: usize| {
            let cell = &layout.cells[index];
            let (skipped, rows) = if cell.has_rows { (block.start, block.len()) } else { (0, 1) };
            let operand = match cell.home {
                Home::Input(input) => outer[0][input],
                Home::Output(output) => outer[1][output],
                Home::Scratch => return (scratch.wrapping_add(offsets[index]), rows * cell.bytes),
            };
            let RawOperand::Fixed { address, .. } = operand else {
                unreachable!("`check` saw a fixed operand")
            };
            (address.wrapping_add(skipped * cell.bytes), rows * cell.bytes)
        };
        let first_row = self.rows.start + block.start;
        for (index, (step, kernel)) in layout.steps.iter().zip(&mut self.kernels).enumerate() {
            let result = clock.time(index, || {
                for [(from, bytes), (to, _)] in step.copies.iter().map(|cells| cells.map(locate)) {
                    // SAFETY: these are two cells of one size, and the second is no input of the op.
                    unsafe { to.copy_from_nonoverlapping(from, bytes) };
                }
                let Some(kernel) = kernel else { return Ok(()) };
                operands.clear();
                operands.extend(step.operands.iter().map(|&cell| {
                    cell.map_or(RawOperand::Overwritten, |cell| {
                        let (address, bytes) = locate(cell);
                        RawOperand::Fixed { address, bytes, dtype: layout.cells[cell].dtype, is_host: true }
                    })
                }));
                let (inputs, outputs) = operands.split_at(step.inputs.len());
                // SAFETY: by the layout, a step's outputs are in scratch memory or in the op's outputs, and
                // overlap none of its other operands. The kernel is no device code, so any operands are safe.
                unsafe { kernel.call(&mut Args::new(inputs, outputs).starting_at(first_row)) }
            });
            result.with_context(|| {
                format!("{} -> `{}`", clock.steps[index].title, clock.steps[index].output)
            })?;
        }
        Ok(())
    }
}
