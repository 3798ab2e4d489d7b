//! A recording holds fixed sizes, so a size that varies from run to run is replaced by a bound.

/// A number that covers all the sizes seen so far, and seldom changes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bound(usize);

impl Bound {
    /// The bound, raised if `size` is above it. A size that never varies is its own bound.
    pub fn cover(&mut self, size: usize) -> usize {
        if size > self.0 {
            self.0 = if self.0 == 0 { size } else { size.saturating_add(size / 4) };
        }
        self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bound_gets_headroom_only_once_its_size_has_grown() {
        let mut bound = Bound::default();
        let bounds = [0, 100, 100, 90, 104, 130, 20, 132].map(|size| bound.cover(size));
        assert_eq!(bounds, [0, 100, 100, 100, 130, 130, 130, 165]);
    }
}
