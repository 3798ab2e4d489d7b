//! Curves as inline SVG. Positions are percentages, so a chart fits any width and its text keeps its size.

use std::fmt::{self, Display};

use super::Escaped;
use super::axis::{Axis, number, whole_number};
use super::series::{Point, Series};

/// A curve with more points than this shows each only under the pointer.
const MAX_VISIBLE_DOTS: usize = 40;

pub struct Curve<'a> {
    /// Also its class in the style sheet.
    pub name: &'static str,
    pub series: &'a Series,
}

pub struct Chart<'a> {
    pub title: &'a str,
    pub curves: Vec<Curve<'a>>,
    pub last_step: u64,
    pub may_be_logarithmic: bool,
}

/// A chart with no points shows nothing.
impl Display for Chart<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let curves = || self.curves.iter().filter(|curve| !curve.series.points.is_empty());
        let ranges = curves().flat_map(|curve| &curve.series.points).map(|point| (point.least, point.most));
        let Some((least, most)) = ranges.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))) else { return Ok(()) };
        let (x, y) = (Axis::of_steps(self.last_step), Axis::of_values(least, most, self.may_be_logarithmic));

        let title = Escaped(self.title);
        write!(f, "<figure><figcaption><b>{title}</b>")?;
        for Curve { name, .. } in curves() {
            write!(f, r#" <span class="key {name}">{name}</span>"#)?;
        }
        writeln!(f, r#"</figcaption><div class="plot"><svg role="img" aria-label="{title} by step">"#)?;
        for (value, label) in &y.ticks {
            let top = 100.0 - y.percent(*value);
            write!(f, r#"<line x1="0" x2="100%" y1="{top:.2}%" y2="{top:.2}%"/>"#)?;
            writeln!(f, r#"<text x="-8" y="{top:.2}%" dy="4" text-anchor="end">{label}</text>"#)?;
        }
        for (step, label) in &x.ticks {
            let left = x.percent(*step);
            writeln!(f, r#"<text x="{left:.2}%" y="100%" dy="18" text-anchor="middle">{label}</text>"#)?;
        }
        curves().try_for_each(|curve| curve.draw(f, &x, &y))?;

        write!(f, r#"</svg></div><p class="note">By step."#)?;
        if y.is_logarithmic {
            write!(f, " The scale is logarithmic.")?;
        }
        for Curve { name, series } in curves().filter(|curve| curve.series.width() > 1) {
            let width = whole_number(series.width());
            write!(f, " Each {name} point is the mean of {width} values; the band is their range.")?;
        }
        writeln!(f, "</p></figure>")
    }
}

impl Curve<'_> {
    fn draw(&self, f: &mut fmt::Formatter<'_>, x: &Axis, y: &Axis) -> fmt::Result {
        let points = &self.series.points;
        let position = |point: &Point, value| (x.percent(point.middle_step()), 100.0 - y.percent(value));
        let corner = |f: &mut fmt::Formatter<'_>, (left, top): (f64, f64)| write!(f, "{left:.2},{top:.2} ");
        write!(f, r#"<g class="{}"><svg viewBox="0 0 100 100" preserveAspectRatio="none">"#, self.name)?;
        if self.series.width() > 1 {
            write!(f, r#"<polygon points=""#)?;
            points.iter().try_for_each(|point| corner(f, position(point, point.most)))?;
            points.iter().rev().try_for_each(|point| corner(f, position(point, point.least)))?;
            write!(f, r#""/>"#)?;
        }
        write!(f, r#"<polyline points=""#)?;
        points.iter().try_for_each(|point| corner(f, position(point, point.mean)))?;
        let class = if points.len() > MAX_VISIBLE_DOTS { "dense" } else { "sparse" };
        writeln!(f, r#""/></svg><g class="{class}">"#)?;
        for point in points {
            let (left, top) = position(point, point.mean);
            let steps = match [point.first_step, point.last_step].map(whole_number) {
                [first, last] if first == last => format!("step {first}"),
                [first, last] => format!("steps {first} to {last}"),
            };
            let value = number(point.mean);
            write!(
                f,
                r#"<circle cx="{left:.2}%" cy="{top:.2}%" r="3"><title>{steps}: {value}</title></circle>"#
            )?;
        }
        writeln!(f, "</g></g>")
    }
}
