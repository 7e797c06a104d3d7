//! A few elements from all over a tensor, for a threshold that depends on the data.

use super::Scalar;
use symsum_base::tensor::view::View;

/// The elements in a sample.
const LEN: usize = 64;
/// A sample with fewer rises than this, or fewer falls, counts as ordered. Set on an Ice Lake.
const FEWEST_TURNS: usize = LEN / 8;

pub(crate) struct Sample([f64; LEN]);

impl Sample {
    /// Evenly spaced elements of a tensor that has no gaps, in the order of its memory.
    pub fn of(x: &View) -> Self {
        Self(std::array::from_fn(|at| Scalar::element(x, at * x.len() / LEN).to_f64()))
    }

    /// Whether it hardly ever rises, or hardly ever falls. Torch's sorts and selections are at their
    /// quickest on such data, since all their branches are predicted.
    pub fn is_ordered(&self) -> bool {
        let count = |goes: fn(&f64, &f64) -> bool| {
            self.0.windows(2).filter(|pair| goes(&pair[0], &pair[1])).count()
        };
        count(f64::lt).min(count(f64::gt)) < FEWEST_TURNS
    }

    /// The distance from its least to its greatest, unless two of them are equal.
    pub fn distance_if_distinct(mut self) -> Option<f64> {
        self.0.sort_unstable_by(f64::total_cmp);
        self.0.windows(2).all(|pair| pair[0] != pair[1]).then(|| self.0[LEN - 1] - self.0[0])
    }
}
