//! The correction for negative rows that the training data left out, as nodes.

use oarlock_onnx::Builder;

use crate::model::sampling::Sampling;

/// From a model's output, which has `outputs` values for a row in any shape, to the same with the true odds.
pub fn correct(
    builder: &mut Builder,
    output: &str,
    outputs: usize,
    sampling: Sampling,
    are_probabilities: bool,
) -> String {
    let (shape, flat) = (builder.op("Shape", &[output]), builder.ints(&[-1, outputs as i64]));
    let (rows, shifts) = (builder.op("Reshape", &[output, &flat]), sampling.shifts(outputs, false));
    let corrected = if are_probabilities {
        let factors: Vec<_> = shifts.iter().map(|shift| shift.exp()).collect();
        let factors = builder.constant(&[outputs], &factors);
        let odds = builder.op("Mul", &[&rows, &factors]);
        let total = if outputs == 1 {
            let one = builder.constant(&[], &[1.0]);
            let negative = builder.op("Sub", &[&one, &rows]);
            builder.op("Add", &[&odds, &negative])
        } else {
            let classes = builder.ints(&[1]);
            builder.op("ReduceSum", &[&odds, &classes])
        };
        builder.op("Div", &[&odds, &total])
    } else {
        let shifts = builder.constant(&[outputs], &shifts);
        builder.op("Add", &[&rows, &shifts])
    };
    builder.op("Reshape", &[&corrected, &shape])
}
