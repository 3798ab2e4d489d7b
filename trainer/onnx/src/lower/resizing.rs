//! `Resize`, one axis after another. Each new entry is a weighted sum of a few old ones.

use anyhow::{Context, Result, bail, ensure};
use oarlock_engine::DType;

use super::call::Call;
use super::known::Known;
use super::lowering::Lowering;
use super::number::{Binary, Number};
use super::value::{Dim, MIXES_ROWS, Value};
use crate::reading::Rule;

pub const ATTRIBUTES: &str = "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside \
    extrapolation_value keep_aspect_ratio_policy mode nearest_mode";

/// How one axis changes.
#[derive(Clone, Copy)]
struct Stretch {
    old: usize,
    new: usize,
    scale: f64,
}

pub fn resize(to: &mut Lowering, call: &Call) -> Result<Value> {
    ensure!(!call.flag("antialias", false), "antialias is not supported");
    let policy = call.text("keep_aspect_ratio_policy");
    ensure!(matches!(policy, b"" | b"stretch"), "keep_aspect_ratio_policy is not supported");
    let mut x = call.input(0)?.clone();
    let axes =
        call.node.attribute("axes").map_or_else(|| Ok((0..x.rank()).collect()), |axes| x.axes(&axes.ints))?;
    let has_sizes = call.optional(3).is_some();
    let targets = call.numbers(if has_sizes { 3 } else { 2 })?;
    ensure!(targets.len() == axes.len(), "it has {} sizes for {} axes", targets.len(), axes.len());
    for (axis, &target) in axes.into_iter().zip(targets) {
        let own = x.dims()[axis];
        let is_kept = if has_sizes { Dim::of(target)? == own } else { target.float()? == 1.0 };
        if is_kept {
            continue;
        }
        ensure!(!own.per_row, MIXES_ROWS);
        let (old, target) = (own.size, target.float()?);
        let (new, scale) =
            if has_sizes { (target, target / old as f64) } else { ((old as f64 * target).floor(), target) };
        ensure!(old > 0 && new >= 1.0 && to.folds(&[new as usize])?, "it cannot make {new} entries of {old}");
        if new as usize == old && to.rule(call) == Some(&Rule::KeepsWithSize) {
            continue;
        }
        x = to.stretch(&x, axis, &taps(call, Stretch { old, new: new as usize, scale })?)?;
    }
    Ok(x)
}

/// For each new entry, the old entries that it is made of, with their weights.
fn taps(call: &Call, stretch: Stretch) -> Result<Vec<Vec<(i64, f64)>>> {
    let (last, a) = (stretch.old as i64 - 1, f64::from(call.float("cubic_coeff_a", -0.75)));
    let cubic = |distance: f64| match distance {
        ..=1.0 => ((a + 2.0) * distance - (a + 3.0)) * distance * distance + 1.0,
        _ => ((distance - 5.0) * distance + 8.0) * distance * a - 4.0 * a,
    };
    let taps_of = |entry: usize| {
        let source = source(call, stretch, entry as f64)?;
        let around = |reach: i64| (1 - reach..=reach).map(|step| source.floor() as i64 + step);
        let distance = |at: i64| (at as f64 - source).abs();
        let mut taps: Vec<_> = match (call.text("mode"), call.text("nearest_mode")) {
            (b"linear", _) => around(1).map(|at| (at, 1.0 - distance(at))).collect(),
            (b"cubic", _) => around(2).map(|at| (at, cubic(distance(at)))).collect(),
            (b"" | b"nearest", rounding) => {
                // A whole number must not round to its neighbour for the error of a division.
                let source = f64::from(source as f32);
                let nearest = match rounding {
                    b"" | b"round_prefer_floor" => (source - 0.5).ceil(),
                    b"round_prefer_ceil" => (source + 0.5).floor(),
                    b"floor" => source.floor(),
                    b"ceil" => source.ceil(),
                    other => bail!("the nearest_mode {:?} is not supported", String::from_utf8_lossy(other)),
                };
                vec![((nearest as i64).clamp(0, last), 1.0)]
            }
            (other, _) => bail!("the mode {:?} is not supported", String::from_utf8_lossy(other)),
        };
        if call.flag("exclude_outside", false) {
            let is_inside = |at: i64| f64::from((0..=last).contains(&at));
            let total: f64 = taps.iter().map(|&(at, weight)| weight * is_inside(at)).sum();
            taps.iter_mut().for_each(|(at, weight)| *weight *= is_inside(*at) / total);
        }
        Ok(taps.into_iter().map(|(at, weight)| (at.clamp(0, last), weight)).collect())
    };
    (0..stretch.new).map(taps_of).collect()
}

/// Where a new entry lies among the old ones.
fn source(call: &Call, Stretch { old, new, scale }: Stretch, entry: f64) -> Result<f64> {
    let (old, new, centred) = (old as f64, new as f64, (entry + 0.5) / scale - 0.5);
    Ok(match call.text("coordinate_transformation_mode") {
        b"align_corners" | b"pytorch_half_pixel" if new == 1.0 => 0.0,
        b"" | b"half_pixel" | b"pytorch_half_pixel" => centred,
        b"half_pixel_symmetric" => centred + (old - new / scale) / 2.0,
        // PyTorch and ONNX Runtime go by the whole number of entries, and not by the scale.
        b"align_corners" => entry * (old - 1.0) / (new - 1.0),
        b"asymmetric" => entry / scale,
        other => {
            bail!("the coordinate_transformation_mode {:?} is not supported", String::from_utf8_lossy(other))
        }
    })
}

impl Lowering<'_> {
    fn stretch(&mut self, x: &Value, axis: usize, taps: &[Vec<(i64, f64)>]) -> Result<Value> {
        let (count, mut sum) = (taps[0].len(), None);
        let shape = [vec![taps.len()], vec![1; x.rank() - axis - 1]].concat();
        for tap in 0..count {
            let sources = Value::Known(Known::ints(taps.iter().map(|taps| taps[tap].0)));
            let mut term = self.gather(x, &sources, axis as i64)?;
            if count > 1 {
                let weights = taps.iter().map(|taps| Number::Float((taps[tap].1 as f32).into()));
                term = self.binary(
                    Binary::Mul,
                    &term,
                    &Value::Known(Known::vector(DType::F32, weights).shaped(&shape)),
                )?;
            }
            sum = Some(match sum {
                Some(sum) => self.binary(Binary::Add, &sum, &term)?,
                None => term,
            });
        }
        sum.context("it has nothing to add")
    }
}
