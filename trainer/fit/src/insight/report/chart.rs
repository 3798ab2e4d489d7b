//! Charts as inline SVG. Positions are percentages, so a chart fits any width and its text keeps its size.

use std::fmt;

use super::axis::Axis;

/// A line with more points than this shows each only under the pointer.
const MAX_VISIBLE_DOTS: usize = 30;

/// Its texts are pieces of the page, so users' text in them must have been escaped. A `class` is one of the style
/// sheet's, and gives a colour.
pub struct Chart {
    x: Axis,
    y: Axis,
    keys: String,
    marks: String,
}

/// The words around a chart.
pub struct Captions<'a> {
    pub title: &'a str,
    pub x: &'a str,
    pub y: &'a str,
    pub note: &'a str,
}

/// The least and the most of some values.
pub fn extent(values: impl IntoIterator<Item = f64>) -> (f64, f64) {
    values.into_iter().fold((f64::INFINITY, f64::NEG_INFINITY), |all, it| (all.0.min(it), all.1.max(it)))
}

impl Chart {
    pub fn new(x: Axis, y: Axis) -> Self {
        Self { x, y, keys: String::new(), marks: String::new() }
    }

    /// From the left and from the top.
    fn position(&self, [x, y]: [f64; 2]) -> (f64, f64) {
        (self.x.percent(x), 100.0 - self.y.percent(y))
    }

    fn shape(&mut self, element: &str, class: &str, points: impl IntoIterator<Item = [f64; 2]>) {
        let corners = points.into_iter().map(|point| self.position(point));
        let corners = String::from_iter(corners.map(|(left, top)| format!("{left:.2},{top:.2} ")));
        self.marks += r#"<svg viewBox="0 0 100 100" preserveAspectRatio="none">"#;
        self.marks += &format!("<{element} class=\"{class}\" points=\"{corners}\"/></svg>\n");
    }

    pub fn key(&mut self, class: &str, name: &str) {
        self.keys += &format!(r#"<span class="key {class}">{name}</span>"#);
    }

    pub fn line(&mut self, class: &str, points: impl IntoIterator<Item = [f64; 2]>) {
        self.shape("polyline", class, points);
    }

    pub fn area(&mut self, class: &str, outline: impl IntoIterator<Item = [f64; 2]>) {
        self.shape("polygon", class, outline);
    }

    /// The line on which both axes have the same value.
    pub fn diagonal(&mut self, name: &str) {
        self.key("guide", name);
        self.line("guide", [[self.x.low; 2], [self.x.high; 2]]);
    }

    /// A line from the bottom to the top.
    pub fn upright(&mut self, x: f64, name: &str) {
        self.key("guide", name);
        self.line("guide", [[x, f64::MIN], [x, f64::MAX]]);
    }

    /// A line from the left to the right.
    pub fn level(&mut self, y: f64, name: &str) {
        self.key("guide", name);
        self.line("guide", [[f64::MIN, y], [f64::MAX, y]]);
    }

    /// Points of a line, each of which says something under the pointer.
    pub fn dots(&mut self, class: &str, points: impl ExactSizeIterator<Item = ([f64; 2], String)>) {
        let dense = if points.len() > MAX_VISIBLE_DOTS { " dense" } else { "" };
        self.marks += &format!(r#"<g class="{class}{dense}">"#);
        for (point, said) in points {
            let (left, top) = self.position(point);
            self.marks +=
                &format!(r#"<circle cx="{left:.2}%" cy="{top:.2}%" r="3"><title>{said}</title></circle>"#);
        }
        self.marks += "</g>\n";
    }

    pub fn cloud(&mut self, class: &str, points: impl IntoIterator<Item = [f64; 2]>) {
        self.marks += &format!(r#"<g class="{class} cloud">"#);
        for point in points {
            let (left, top) = self.position(point);
            self.marks += &format!(r#"<circle cx="{left:.1}%" cy="{top:.1}%" r="2"/>"#);
        }
        self.marks += "</g>\n";
    }

    /// A bar from the bottom.
    pub fn bar(&mut self, class: &str, [from, to]: [f64; 2], height: f64, said: &str) {
        let (left, top) = self.position([from, height]);
        let (width, height) = (self.x.percent(to) - left, 100.0 - top);
        let size = format!(r#"x="{left:.2}%" y="{top:.2}%" width="{width:.2}%" height="{height:.2}%""#);
        self.marks += &format!("<rect class=\"{class}\" {size}><title>{said}</title></rect>\n");
    }

    pub fn write(
        &self,
        f: &mut fmt::Formatter<'_>,
        Captions { title, x, y, note }: Captions<'_>,
    ) -> fmt::Result {
        writeln!(f, r#"<figure><figcaption><h3>{title}</h3>{}</figcaption>"#, self.keys)?;
        writeln!(f, r#"<p class="y">{y}</p><div class="plot"><svg role="img" aria-label="{title}">"#)?;
        for (value, label) in &self.y.ticks {
            let top = 100.0 - self.y.percent(*value);
            write!(f, r#"<line x1="0" x2="100%" y1="{top:.2}%" y2="{top:.2}%"/>"#)?;
            writeln!(f, r#"<text x="-8" y="{top:.2}%" dy="4" text-anchor="end">{label}</text>"#)?;
        }
        // Long labels would run into each other on a narrow screen.
        let letters: usize = self.x.ticks.iter().map(|(_, label)| label.len() + 1).sum();
        for (value, label) in self.x.ticks.iter().step_by(1 + letters / 36) {
            let left = self.x.percent(*value);
            writeln!(f, r#"<text x="{left:.2}%" y="100%" dy="18" text-anchor="middle">{label}</text>"#)?;
        }
        writeln!(f, r#"{}</svg></div><p class="x">{x}</p><p class="note">{note}</p></figure>"#, self.marks)
    }
}
