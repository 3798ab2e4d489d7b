//! Safetensors files that are read in blocks.

use safetensors::Dtype;
use safetensors::tensor::TensorView;

use super::{Sample, assert_says, gzip, rows, split, tune};
use crate::source::windows::Store;
use crate::{DataOptions, InputType, Loss, Mixed, ModelEnds, NamedInput, TrainingData, load_for_network};

const ROWS: usize = 400;

/// Sorted by label. `last` is the last row's second feature.
pub(super) fn file(last: f32) -> Vec<u8> {
    let features = (0..ROWS).flat_map(|row| [row as f32, if row + 1 == ROWS { last } else { 0.5 }]);
    let features: Vec<_> = features.flat_map(f32::to_le_bytes).collect();
    let ids: Vec<_> = (0..ROWS as i16).flat_map(|row| (-row).to_le_bytes()).collect();
    let labels: Vec<_> = (0..ROWS).map(|row| u8::from(row >= ROWS / 2)).collect();
    let tensors = [
        ("x", TensorView::new(Dtype::F32, vec![ROWS, 2], &features).unwrap()),
        ("id", TensorView::new(Dtype::I16, vec![ROWS], &ids).unwrap()),
        ("label", TensorView::new(Dtype::U8, vec![ROWS], &labels).unwrap()),
    ];
    safetensors::serialize(tensors, None).unwrap()
}

fn open(sample: &Sample) -> anyhow::Result<TrainingData> {
    open_with(&sample.options("--format safetensors"))
}

pub(super) fn open_with(options: &DataOptions) -> anyhow::Result<TrainingData> {
    let input =
        |name: &str, dtype, dims: &[usize]| NamedInput { name: name.into(), dtype, dims: dims.to_vec() };
    let inputs = [input("x", InputType::Float32, &[2]), input("id", InputType::Int64, &[])];
    let ends = ModelEnds { inputs: &inputs, id_features: &[], outputs: 1 };
    load_for_network(options, Loss::Bce, ends)
}

#[test]
fn rows_that_are_not_kept_are_the_same_and_are_well_mixed() {
    let whole = open(&Sample::new(file(0.5))).unwrap().train;
    let expected = rows(&whole, 7);
    assert_eq!((expected[9].features[0], expected[9].slots[0][0].cast_signed()), (9.0, -9));
    for contents in [file(0.5), gzip(file(0.5))] {
        tune(100, 1, 0);
        let sample = Sample::new(contents);
        let streamed = open(&sample).unwrap().train;
        assert!(matches!(streamed.store, Store::Files { .. }) && !streamed.is_held_whole());
        assert_eq!((rows(&streamed, 7), streamed.digest()), (expected.clone(), whole.digest()));

        let (mixed, mut all) = (Mixed::new(streamed, ROWS / 4, 1).unwrap(), Vec::new());
        for window in (0..4).map(|index| mixed.window(1, index).unwrap()) {
            assert!((35.0..65.0).contains(&window.targets.iter().sum::<f32>()));
            all.extend(split(&window));
        }
        all.sort_by(|a, b| a.features[0].total_cmp(&b.features[0]));
        assert_eq!(all, expected);
    }
}

#[test]
fn a_fault_in_a_late_block_has_its_row_and_a_change_is_seen() {
    tune(100, 1, 0);
    assert_says(open(&Sample::new(file(f32::NAN))), &["sample: ", "\"x\"", "row 400"]);
    let sample = Sample::new(file(0.5));
    let data = open(&sample).unwrap().train;
    sample.write(file(0.25));
    assert_says(data.whole(), &["has changed"]);
}
