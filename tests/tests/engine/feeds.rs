//! Sharing a batch out among places, and joining what they fetch.

use anyhow::Result;
use oarlock_engine::{
    DType, Executable, Feed, Layout, Lod, Ops, Optimizer, Place, Pooling, Runtime, Tensor, Training, VarType,
};
use oarlock_tests::assert_fails;
use oarlock_tests::models::Model;
use oarlock_tests::values::{assert_close, floats, tensor};

/// On four places: `y = relu(x)`, and `total`, the sum of its rows.
fn relu(ty: VarType) -> Result<(Runtime, Executable)> {
    let mut runtime = Runtime::builder().cpu_places(4).build()?;
    let mut program = runtime.program();
    let y = program.input("x", ty).and_then(|x| program.relu(x))?;
    program.name(y, "y")?;
    program.sum_rows(y).and_then(|total| program.name(total, "total"))?;
    let executable = runtime.compile(&program)?;
    Ok((runtime, executable))
}

#[test]
fn any_number_of_rows_comes_back_whole() -> Result<()> {
    let (mut runtime, executable) = relu(VarType::rows(DType::F32, [3]))?;
    // More sizes than the runtime keeps plans for, and then the first ones again.
    for rows in (0..=40).rev().chain(0..=40) {
        let element = |index: usize| (index * 7 % 11) as f32 - 5.0;
        let (x, y) = (tensor(&[rows, 3], element), tensor(&[rows, 3], |index| element(index).max(0.0)));
        let fetched = runtime.run(&executable, &Feed::new().with("x", &x), &["x", "y", "total"])?;
        assert_eq!([fetched.tensor("x")?, fetched.tensor("y")?], [&x, &y]);
        let total = tensor(&[3], |column| floats(&y).iter().skip(column).step_by(3).sum());
        assert_eq!(*fetched.tensor("total")?, total);

        let mut shares = floats(&y).chunks(3 * rows.div_ceil(4).max(1));
        for place in Place::all(4) {
            assert_eq!(floats(fetched.on_place("y", place)?.tensor()?), shares.next().unwrap_or(&[]));
        }
    }
    Ok(())
}

#[test]
fn a_feed_picks_and_splits_rows_as_asked() -> Result<()> {
    let (mut runtime, executable) = relu(VarType::rows(DType::F32, []))?;
    let x = tensor(&[10], |row| row as f32);
    let feed = Feed::new().with("x", &x);
    assert_eq!(
        floats(runtime.run(&executable, &feed.clone().range(6..9), &["y"])?.tensor("y")?),
        [6.0, 7.0, 8.0]
    );
    let fetched = runtime.run(&executable, &feed.select(&[9, 2, 2, 5]).split(&[0, 3, 0, 1]), &["y"])?;
    assert_eq!(floats(fetched.tensor("y")?), [9.0, 2.0, 2.0, 5.0]);
    assert_eq!(floats(fetched.on_place("y", Place(1))?.tensor()?), [9.0, 2.0, 2.0]);
    Ok(())
}

fn nested(values: &[f32], outer: &[usize], inner: &[usize]) -> Result<Tensor> {
    Tensor::vector(values.to_vec()).with_lod(Lod::new(vec![outer.to_vec(), inner.to_vec()])?)
}

#[test]
fn nested_sequences_split_on_their_boundaries_and_join_again() -> Result<()> {
    let (mut runtime, executable) =
        relu(VarType::new(DType::F32, Layout::Sequences { levels: 2, count: None }, []))?;
    let x = nested(&[1., 2., 3., 4., 5., 6., 7.], &[0, 2, 2, 5, 6, 6], &[0, 1, 1, 3, 3, 4, 7])?;
    let feed = Feed::new().with("x", &x);
    let fetched = runtime.run(&executable, &feed, &["y"])?;
    assert_eq!(*fetched.tensor("y")?, x);
    let shares = [
        nested(&[1.], &[0, 2, 2], &[0, 1, 1])?,
        nested(&[2., 3., 4., 5., 6., 7.], &[0, 3, 4], &[0, 2, 2, 3, 6])?,
        nested(&[], &[0, 0], &[0])?,
        nested(&[], &[0], &[0])?,
    ];
    for (place, share) in Place::all(4).zip(shares) {
        assert_eq!(*fetched.on_place("y", place)?, share.into());
    }
    let picked = nested(&[5., 6., 7., 1., 5., 6., 7.], &[0, 1, 1, 3, 4], &[0, 3, 4, 4, 7])?;
    assert_eq!(*runtime.run(&executable, &feed.clone().select(&[3, 1, 0, 3]), &["y"])?.tensor("y")?, picked);
    assert_eq!(*runtime.run(&executable, &feed.range(2..2), &["y"])?.tensor("y")?, nested(&[], &[0], &[0])?);
    Ok(())
}

#[test]
fn an_empty_last_sequence_pools_to_zeros_and_keeps_its_row() -> Result<()> {
    let x = Tensor::vector(vec![1f32, 2.0, 6.0]).with_lod(Lod::from_lengths([1, 2, 0]))?;
    for (places, pooling, expected) in
        [(1, Pooling::Sum, 8.0), (1, Pooling::Mean, 4.0), (3, Pooling::Mean, 4.0)]
    {
        let mut runtime = Runtime::builder().cpu_places(places).build()?;
        let mut program = runtime.program();
        let input = program.input("x", VarType::sequences(DType::F32, []))?;
        program.sequence_pool(input, pooling).and_then(|pooled| program.name(pooled, "pooled"))?;
        let executable = runtime.compile(&program)?;
        let fetched = runtime.run(&executable, &Feed::new().with("x", &x), &["pooled"])?;
        assert_eq!(floats(fetched.tensor("pooled")?), [1.0, expected, 0.0]);
    }
    Ok(())
}

#[test]
fn any_fetch_of_a_training_step_is_what_one_place_would_give() -> Result<()> {
    let (model, names) = (Model::SMALL_MLP, ["x", "logits", "logits@GRAD", "w1@GRAD", "b2@GRAD", "w0"]);
    let fetch = |places, merge_steps| {
        let mut runtime = Runtime::builder().cpu_places(places).build()?;
        let mut program = runtime.program();
        let training =
            Training::new(model.build(&mut program)?, Optimizer::sgd(0.1)).merge_steps(merge_steps);
        let (mut step, data) = (runtime.compile_training(&program, &training)?, model.data(7)?);
        let fetched = step.run(&mut runtime, &data.feed(), &names)?.fetched();
        names.iter().map(|name| fetched.tensor(name).cloned()).collect::<Result<Vec<_>>>()
    };
    for merge_steps in [1, 2] {
        for ((name, found), expected) in names.iter().zip(fetch(3, merge_steps)?).zip(fetch(1, merge_steps)?)
        {
            assert_close(floats(&found), floats(&expected), 1e-5, name);
        }
    }
    Ok(())
}

#[test]
fn a_bad_feed_or_fetch_says_what_was_expected() -> Result<()> {
    let mut runtime = Runtime::builder().cpu_places(2).build()?;
    let mut program = runtime.program();
    Model::Mlp(&[3, 2]).build(&mut program).and_then(|loss| program.name(loss, "loss"))?;
    let executable = runtime.compile(&program)?;
    let (x, wide, labels) =
        (tensor(&[2, 3], |_| 1.0), tensor(&[2, 4], |_| 1.0), Tensor::vector(vec![0i64, 1]));
    let (one_label, high_labels) = (Tensor::vector(vec![0i64]), Tensor::vector(vec![0i64, 2]));
    let both = |x, labels| Feed::new().with("x", x).with("label", labels);
    let cases: [(Feed<'_>, &[&str]); 10] = [
        (Feed::new().with("x", &x), &["`label`", "not fed"]),
        (both(&wide, &labels), &["`x`", "f32[rows, 3]", "f32[2, 4]"]),
        (both(&x, &x), &["`label`", "i64[rows]", "f32[2, 3]"]),
        (both(&x, &one_label), &["`label` has 1 rows", "`x` has 2"]),
        (both(&x, &labels).with("z", &x), &["`z`", "\"label\""]),
        (both(&x, &labels).with("x", &x), &["`x`", "twice"]),
        (both(&x, &labels).range(1..3), &["1..3", "2 fed"]),
        (both(&x, &labels).select(&[0, 2]), &["row 2", "2 fed"]),
        (both(&x, &labels).split(&[2, 1]), &["[2, 1]", "2 rows"]),
        (both(&x, &high_labels), &["cross_entropy", "place 1", "label 2", "0 to 1"]),
    ];
    for (feed, parts) in cases {
        assert_fails(runtime.run(&executable, &feed, &["loss"]), parts);
    }
    assert_fails(runtime.run(&executable, &both(&x, &labels), &["nothing"]), &["cannot fetch `nothing`"]);
    let fetched = runtime.run(&executable, &Feed::new().with("x", &x), &["logits"])?;
    assert_fails(fetched.value("loss"), &["`loss`", "not among"]);
    Ok(())
}
