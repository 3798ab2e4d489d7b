//! Products, which are one call of cuBLAS each.

use anyhow::Result;
use oarlock_cuda::Cuda;
use oarlock_cuda_sim::Simulator;
use oarlock_engine::testkit::GraphTester;
use oarlock_engine::{DType, Feed, Op, Place, RuntimeBuilder, Tensor, Value, VarType};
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

/// The inputs have nine bits, so that bf16 rounds them, and every sum is still exact in any order.
fn evaluate(builder: RuntimeBuilder, op: &Op, types: &[VarType], rows: usize) -> Result<Tensor> {
    let mut runtime = builder.fuse_ops(false).build()?;
    let (mut program, mut inputs, mut values) = (runtime.program(), Vec::new(), Vec::new());
    for (number, ty) in types.iter().enumerate() {
        let shape = [&[rows][..usize::from(ty.has_rows())], ty.dims()].concat();
        values.push((
            format!("x{number}"),
            tensor(&shape, |index| ((index + number) * 397 % 1021) as f32 - 510.0),
        ));
        inputs.push(program.input(&values[number].0, ty.clone())?);
    }
    program.apply(op.clone(), &inputs).and_then(|y| program.name(y, "y"))?;
    let evaluation = runtime.compile(&program)?;
    let feed = values.iter().fold(Feed::new(), |feed, (name, value)| feed.with(name, value));
    Ok(runtime.run(&evaluation, &feed, &["y"])?.tensor("y")?.clone())
}

#[test]
fn strides_epilogues_and_bf16_give_the_cpus_results_whatever_cublas_offers() -> Result<()> {
    let (rows, fixed) =
        (|dims: &[usize]| VarType::rows(DType::F32, dims), |dims: &[usize]| VarType::fixed(DType::F32, dims));
    let product =
        |flags: &[&str]| flags.iter().fold(Op::new("oarlock.product"), |op, flag| op.with(flag, true));
    let heads = |op: Op, name, offset| op.with(name, vec![offset, 2, 3, 4, 12, 3, 1i64]);
    // Each with whether strides alone describe both factors.
    let cases = [
        (product(&["bias", "relu"]), vec![rows(&[2, 9]), fixed(&[9, 5]), fixed(&[5])], true),
        (
            product(&["bias", "masked", "transpose_b"]),
            vec![rows(&[9]), fixed(&[5, 9]), fixed(&[5]), rows(&[5])],
            true,
        ),
        (product(&["bias", "relu"]), vec![rows(&[0]), fixed(&[0, 5]), fixed(&[5])], true),
        (product(&["transpose_a"]), vec![rows(&[2, 7]), rows(&[2, 3])], true),
        (product(&["relu"]).with("view_a", vec![3, 4, 1i64]), vec![rows(&[9]), fixed(&[4, 2])], true),
        (product(&[]).with("view_b", vec![1, 3, 1, 4, 5i64]), vec![rows(&[3]), fixed(&[4, 5])], true),
        (
            product(&["stacked"]).with("view_a", vec![1, 4, 6, 3, 1i64]),
            vec![rows(&[4, 6]), rows(&[3, 2])],
            true,
        ),
        (
            heads(heads(product(&["stacked", "transpose_b"]), "view_a", 0), "view_b", 6),
            vec![rows(&[4, 12]); 2],
            false,
        ),
    ];
    for (op, types, is_strided) in cases {
        for (bf16, is_plain, batch) in
            [(false, false, 3), (true, false, 3), (false, true, 3), (true, true, 3), (true, false, 1)]
        {
            let (simulator, op) = (Simulator::new(1, 0), op.clone().with("bf16", bf16));
            if is_plain {
                simulator.offer_only_plain_products();
            }
            let found = evaluate(simulated(&simulator, Cuda::places([0])), &op, &types, batch)?;
            assert_eq!(found, evaluate(cpu(), &op, &types, batch)?, "{op:?}, plain {is_plain}");
            let (counts, calls) = (simulator.counts(), usize::from(types[0].width() > 0));
            assert_eq!(
                (counts.products.len(), counts.bf16_products),
                (calls, calls * usize::from(bf16 && !is_plain))
            );
            assert_eq!(
                counts.kernels.contains_key("pack_factors"),
                calls > 0 && (bf16 || !is_strided),
                "{op:?}"
            );
        }
    }
    Ok(())
}
