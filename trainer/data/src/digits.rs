//! The built-in data: *Optical Recognition of Handwritten Digits* (E. Alpaydin and C. Kaynak, 1998, UCI
//! Machine Learning Repository, CC BY 4.0), as scikit-learn ships it.

use anyhow::{Context, Result};

use super::columns::Columns;
use super::labels::Labels;
use super::rows::RawRows;
use super::survey::Survey;

const COMPRESSED: &[u8] = include_bytes!("../digits.csv.gz");
const SOURCE: &str = "the built-in digits";
const PIXELS: usize = 64;
const BRIGHTEST: f64 = 16.0;
const HELD_OUT_EVERY: usize = 5;

/// The columns, the training rows and the held-out rows.
pub fn read(labels: Labels) -> Result<(Columns, Survey, Survey)> {
    let text = std::io::read_to_string(flate2::read::GzDecoder::new(COMPRESSED))?;
    let [mut train, mut held_out] = [(); 2].map(|()| RawRows::new(labels));
    for (line, number) in text.lines().zip(1..) {
        let rows = if number % HELD_OUT_EVERY == 0 { &mut held_out } else { &mut train };
        let (pixels, digit) = line.rsplit_once(',').context(SOURCE)?;
        for pixel in pixels.split(',') {
            rows.numbers.push(pixel.parse::<f64>()? / BRIGHTEST);
        }
        rows.labels.push(digit, || format!("{SOURCE}, line {number}"))?;
        rows.rows += 1;
    }
    let names = (0..PIXELS).map(|pixel| format!("x{pixel}")).chain(["label".into()]).collect();
    let columns = Columns {
        names,
        has_header: true,
        features: (0..PIXELS).collect(),
        label: PIXELS,
        ..Columns::default()
    };
    let [train, held_out] = [train, held_out].map(|rows| Survey::of_rows(SOURCE.into(), rows, PIXELS));
    Ok((columns, train?, held_out?))
}
