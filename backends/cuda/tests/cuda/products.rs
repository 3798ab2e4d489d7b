//! Stacked products, which are one call of cuBLAS each.

use anyhow::Result;
use oarlock_cuda::Cuda;
use oarlock_cuda_sim::Simulator;
use oarlock_engine::testkit::GraphTester;
use oarlock_engine::{Op, Place, RuntimeBuilder, Value};
use oarlock_tests::values::tensor;

use crate::pipeline::cpu;
use crate::simulated;

/// The elements are small whole numbers, so that the result is exact in any order.
fn product(builder: RuntimeBuilder, stack: &[usize], sizes: [usize; 3], flips: [bool; 2]) -> Result<Value> {
    let mut tester = GraphTester::new(builder)?;
    let (inputs, output) =
        (["a", "b"].map(|name| tester.input(name, Place(0))), tester.output("c", Place(0)));
    let op = Op::new("batched_matmul").with("transpose_a", flips[0]).with("transpose_b", flips[1]);
    tester.add_op(op, &inputs, &[output])?;
    for (side, name) in ["a", "b"].into_iter().enumerate() {
        let size = if flips[side] { [sizes[side + 1], sizes[side]] } else { [sizes[side], sizes[side + 1]] };
        let element = |index| ((index * (5 + side) + side) % 17) as f32 - 8.0;
        tester.fill(name, Place(0), tensor(&[stack, &size].concat(), element))?;
    }
    tester.run()?;
    tester.read("c", Place(0))
}

#[test]
fn a_stack_is_one_strided_batch() -> Result<()> {
    let cases: [(&[usize], _); 7] = [
        (&[3], [2, 5, 4]),
        (&[2, 3], [7, 3, 2]),
        (&[1], [3, 2, 4]),
        (&[5], [1, 6, 1]),
        (&[4], [3, 1, 2]),
        (&[2], [3, 0, 2]),
        (&[0], [3, 4, 2]),
    ];
    for (stack, sizes) in cases {
        for flips in [[false, false], [false, true], [true, false], [true, true]] {
            let simulator = Simulator::new(1, 0);
            let found = product(simulated(&simulator, Cuda::places([0])), stack, sizes, flips)?;
            assert_eq!(found, product(cpu(), stack, sizes, flips)?, "{stack:?} of {sizes:?}, {flips:?}");
            let count: usize = stack.iter().product();
            let calls = if count * sizes[1] == 0 { vec![] } else { vec![count] };
            assert_eq!(simulator.counts().products, calls);
        }
    }
    Ok(())
}
