//! The built-in data: *Optical Recognition of Handwritten Digits* (E. Alpaydin and C. Kaynak, 1998, UCI
//! Machine Learning Repository, CC BY 4.0), as scikit-learn ships it.

use anyhow::{Context, Result};

use super::idx::Split;
use crate::columns::roles::Columns;
use crate::rows::labels::Labels;
use crate::rows::raw::{Held, RawRows};

const COMPRESSED: &[u8] = include_bytes!("../../digits.csv.gz");
const SOURCE: &str = "the built-in digits";
const PIXELS: usize = 64;
const BRIGHTEST: f64 = 16.0;
const HELD_OUT_EVERY: usize = 5;

pub fn columns() -> Columns {
    let names = (0..PIXELS).map(|pixel| format!("x{pixel}")).chain(["label".into()]).collect();
    Columns {
        names,
        has_header: true,
        features: (0..PIXELS).collect(),
        label: Some(PIXELS),
        ..Columns::default()
    }
}

pub fn read(split: Split, labels: Labels) -> Result<Held> {
    let text = std::io::read_to_string(flate2::read::GzDecoder::new(COMPRESSED))?;
    let mut rows = RawRows::new(labels);
    let is_in_split = |number: usize| number.is_multiple_of(HELD_OUT_EVERY) == (split == Split::Test);
    for (line, number) in text.lines().zip(1..).filter(|&(_, number)| is_in_split(number)) {
        let (pixels, digit) = line.rsplit_once(',').context(SOURCE)?;
        for pixel in pixels.split(',') {
            rows.numbers.push(pixel.parse::<f64>()? / BRIGHTEST);
        }
        rows.labels.push(digit, || format!("{SOURCE}, line {number}"))?;
        rows.rows += 1;
    }
    Ok(Held { name: SOURCE.into(), rows })
}
