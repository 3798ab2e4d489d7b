//! A graph of handles built by hand: one all-reduce over four places.

use anyhow::{Result, ensure};
use oarlock_engine::handles::{AllReduceOpHandle, Reduction};
use oarlock_engine::{Feed, Graph, Place, Runtime, Tensor};

fn main() -> Result<()> {
    let mut graph = Graph::new(4);
    let inputs: Vec<_> = Place::all(4).map(|place| graph.add_var("x", 0, place)).collect();
    let outputs: Vec<_> = Place::all(4).map(|place| graph.add_var("x", 1, place)).collect();
    graph.add_op(AllReduceOpHandle::new(Reduction::Sum), &inputs, &outputs)?;
    print!("{graph}");

    let mut runtime = Runtime::builder().cpu_places(4).build()?;
    for place in Place::all(4) {
        runtime.local_scope(place)?.set("x", Tensor::vector(vec![1.0, place.0 as f32]))?;
    }
    let executable = runtime.load(graph)?;
    runtime.run(&executable, &Feed::new(), &[])?;

    let sum = runtime.local_scope(Place(2))?.get("x")?;
    ensure!(sum.tensor()?.as_slice::<f32>()? == [4.0, 6.0], "the sum is {sum:?}");
    Ok(())
}

#[test]
fn sums_over_places() -> Result<()> {
    main()
}
