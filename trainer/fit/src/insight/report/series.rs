//! A curve of any length, in bounded memory.

const MAX_POINTS: usize = 400;

/// One value, or several neighbours taken together.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    pub first_step: u64,
    pub last_step: u64,
    pub least: f64,
    pub most: f64,
    pub mean: f64,
    count: u64,
}

impl Point {
    pub fn middle_step(&self) -> f64 {
        (self.first_step as f64).midpoint(self.last_step as f64)
    }

    fn join(self, later: Self) -> Self {
        let count = self.count + later.count;
        let part = |point: Self| point.mean * (point.count as f64 / count as f64);
        Self {
            first_step: self.first_step,
            last_step: later.last_step,
            least: self.least.min(later.least),
            most: self.most.max(later.most),
            mean: part(self) + part(later),
            count,
        }
    }
}

pub struct Series {
    pub points: Vec<Point>,
    /// The number of values in each point but the last. It doubles whenever there are too many points.
    pub width: u64,
}

impl Series {
    pub fn new(width: u64) -> Self {
        Self { points: Vec::new(), width }
    }

    pub fn push(&mut self, step: u64, value: f64) {
        let new =
            Point { first_step: step, last_step: step, least: value, most: value, mean: value, count: 1 };
        if let Some(last) = self.points.last_mut().filter(|last| last.count < self.width) {
            return *last = last.join(new);
        }
        if self.points.len() == MAX_POINTS {
            self.points = self.points.as_chunks().0.iter().map(|&[a, b]| a.join(b)).collect();
            self.width *= 2;
        }
        self.points.push(new);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_curve_stays_small_and_keeps_its_spike() {
        let mut series = Series::new(1);
        (1..=1_000_000).for_each(|step| series.push(step, if step == 654_321 { 9.0 } else { 1.0 }));
        let points = &series.points;
        assert!((MAX_POINTS / 2..=MAX_POINTS).contains(&points.len()));
        assert_eq!((points[0].first_step, points[points.len() - 1].last_step), (1, 1_000_000));
        assert!(points.windows(2).all(|pair| pair[0].last_step + 1 == pair[1].first_step));
        let spikes: Vec<_> = points.iter().filter(|point| point.most == 9.0).collect();
        assert_eq!(spikes.len(), 1);
        assert!((spikes[0].mean - 1.0 - 8.0 / series.width as f64).abs() < 1e-9);
    }
}
