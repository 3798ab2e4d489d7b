//! Scales with round ticks.

use super::text::{number, number_to};

/// An axis whose largest value is this many times its smallest is logarithmic.
pub const LOGARITHMIC_RATIO: f64 = 100.0;
/// More decades than this leave the interesting ones no room, so smaller values lie on the edge.
const MAX_DECADES: f64 = 6.0;

#[derive(Clone)]
pub struct Axis {
    /// Exponents, if the axis is logarithmic.
    pub low: f64,
    pub high: f64,
    pub is_logarithmic: bool,
    pub ticks: Vec<(f64, String)>,
}

impl Axis {
    /// From 0 to the last step or epoch, with whole numbers for ticks.
    pub fn of_counts(last: f64) -> Self {
        let high = last.max(1.0);
        let spacing = round_spacing(high / 5.0).max(1.0);
        let ticks = (0..=(high / spacing) as u32).map(|index| f64::from(index) * spacing);
        Self { low: 0.0, high, is_logarithmic: false, ticks: labelled(ticks, high) }
    }

    /// Around values from `least` to `most`.
    pub fn of_values(least: f64, most: f64, may_be_logarithmic: bool) -> Self {
        if may_be_logarithmic && least > 0.0 && most / least >= LOGARITHMIC_RATIO {
            let (low, high) = (least.log10().floor(), most.log10().ceil());
            let low = low.max((high - MAX_DECADES).min(-MAX_DECADES));
            let exponents = (low as i32..=high as i32).step_by(1 + (high - low) as usize / 8);
            let ticks = exponents.map(|exponent| 10f64.powi(exponent));
            let ticks = ticks.flat_map(|tick| labelled([tick].into_iter(), tick)).collect();
            return Self { low, high, is_logarithmic: true, ticks };
        }
        let size = least.abs().max(most.abs());
        let is_flat = most - least <= 1e-4 * size;
        let margin = if size == 0.0 { 1.0 } else { f64::from(is_flat) * size / 20.0 };
        let spacing = round_spacing((most - least + 2.0 * margin) / 5.0);
        let (first, last) = (((least - margin) / spacing).floor(), ((most + margin) / spacing).ceil());
        let ticks = (0..=((last - first) as u32).min(10)).map(|index| (first + f64::from(index)) * spacing);
        Self {
            low: first * spacing,
            high: last * spacing,
            is_logarithmic: false,
            ticks: labelled(ticks, size),
        }
    }

    /// The same in percent, for shares.
    pub fn of_shares(least: f64, most: f64) -> Self {
        let mut axis = Self::of_values(least, most.min(1.0), false);
        axis.ticks.iter_mut().for_each(|(share, label)| *label = format!("{}%", number(100.0 * *share)));
        axis
    }

    /// Where a value lies, from 0 to 100.
    pub fn percent(&self, value: f64) -> f64 {
        let value = if self.is_logarithmic { value.max(f64::MIN_POSITIVE).log10() } else { value };
        (100.0 * (value - self.low) / (self.high - self.low)).clamp(0.0, 100.0)
    }
}

/// In thousands, millions or billions if the ticks are of that `size`.
fn labelled(ticks: impl Iterator<Item = f64>, size: f64) -> Vec<(f64, String)> {
    let (unit, suffix) = match size {
        1e4..1e6 => (1e3, "k"),
        1e6..1e9 => (1e6, "M"),
        1e9..1e12 => (1e9, "B"),
        _ => (1.0, ""),
    };
    let label = |tick: f64| match tick {
        0.0 => "0".into(),
        _ if size >= 1e12 => format!("{:e}", format!("{tick:.5e}").parse().unwrap_or(tick)),
        _ => number_to(tick / unit, 6) + suffix,
    };
    ticks.map(|tick| (tick, label(tick))).collect()
}

/// 1, 2 or 5 times a power of ten, and at least `least`.
fn round_spacing(least: f64) -> f64 {
    let power = 10f64.powf(least.log10().floor());
    [1.0, 2.0, 5.0]
        .map(|factor| factor * power)
        .into_iter()
        .find(|&round| round >= least)
        .unwrap_or(10.0 * power)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(axis: Axis) -> String {
        axis.ticks.into_iter().map(|tick| tick.1).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn ticks_are_round_at_any_size() {
        assert_eq!(labels(Axis::of_counts(1.0)), "0 1");
        assert_eq!(labels(Axis::of_counts(460.0)), "0 100 200 300 400");
        assert_eq!(labels(Axis::of_counts(1e7)), "0 2M 4M 6M 8M 10M");
        assert_eq!(labels(Axis::of_values(0.91, 0.987, true)), "0.9 0.92 0.94 0.96 0.98 1");
        assert_eq!(labels(Axis::of_values(0.002, 2.3, true)), "0.001 0.01 0.1 1 10");
        assert_eq!(labels(Axis::of_values(0.0, 0.0, true)), "-1 -0.5 0 0.5 1");
        assert_eq!(labels(Axis::of_values(1.0, 1.0, true)), "0.94 0.96 0.98 1 1.02 1.04 1.06");
        assert_eq!(labels(Axis::of_values(-9e3, 35e3, false)), "-10k 0 10k 20k 30k 40k");
        assert_eq!(labels(Axis::of_values(1e13, 3e13, false)), "1e13 1.5e13 2e13 2.5e13 3e13");
        assert_eq!(labels(Axis::of_shares(0.0, 0.07)), "0% 2% 4% 6% 8%");
    }

    #[test]
    fn every_value_has_a_position() {
        for (least, most) in [(0.0, 0.0), (1e-40, 1e38), (-3.0, -3.0), (0.0, 3e38), (1e-300, 1e-300)] {
            let axis = Axis::of_values(least, most, true);
            assert!(axis.percent(least) <= axis.percent(most) && axis.ticks.len() >= 2, "{least} to {most}");
        }
    }
}
