//! The entries for extremes, spreads, norms, pooling and batch norm.

use crate::Case;
use crate::c::*;
use crate::tensor::{Dtype, Layout, Owned, sources};

fn largest(terms: &[f64]) -> f64 {
    terms.iter().copied().fold(f64::NEG_INFINITY, f64::max)
}

fn smallest(terms: &[f64]) -> f64 {
    terms.iter().copied().fold(f64::INFINITY, f64::min)
}

fn first(terms: &[f64], value: f64) -> f64 {
    terms.iter().position(|&term| term == value).unwrap() as f64
}

impl Case {
    /// Reduces the axes that have a bit in `reduced`.
    pub fn statistics(&self, reduced: u8) -> Option<()> {
        let dims: Vec<i64> =
            (0..self.sizes.len() as i64).filter(|i| reduced >> i & 1 == 1).collect();
        let kept = self.cut(if dims.is_empty() { u8::MAX } else { reduced });
        let mut input = self.operand(0, self.dtype, 0).filter(|_| !self.sizes.contains(&0))?;
        let mut groups = vec![vec![]; kept.iter().product::<i64>() as usize];
        for (value, to) in input.values().into_iter().zip(sources(&kept, &self.sizes)) {
            groups[to].push(value);
        }
        let each =
            |rule: &dyn Fn(&[f64]) -> f64| groups.iter().map(|g| rule(g)).collect::<Vec<_>>();
        let (mut a, mut at) = (self.output(self.dtype, &kept)?, self.output(Dtype::I64, &kept)?);
        let mut b = Owned::output(self.dtype, &kept, self.layouts[2])?;
        let (x, count, dims) = (&input.c(), dims.len(), dims.as_ptr());

        // SAFETY: see `Case`.
        unsafe {
            assert_eq!(symsum_argmax(x, dims, count, &at.c(), &a.c(), None), OK);
            a.expect(&each(&largest));
            at.expect(&each(&|terms| first(terms, largest(terms))));
            assert_eq!(symsum_argmin(x, dims, count, &at.c(), &a.c(), None), OK);
            at.expect(&each(&|terms| first(terms, smallest(terms))));
            assert_eq!(symsum_min_max(x, dims, count, &b.c(), &a.c(), None), OK);
            a.expect(&each(&largest));
            b.expect(&each(&smallest));
            if matches!(self.dtype, Dtype::Bool | Dtype::U8) {
                assert_eq!(symsum_any(x, dims, count, &a.c(), None), OK);
                a.expect(&each(&|terms| f64::from(largest(terms) > 0.0)));
                assert_eq!(symsum_all(x, dims, count, &a.c(), None), OK);
                a.expect(&each(&|terms| f64::from(smallest(terms) > 0.0)));
            }
            let status = symsum_variance(x, dims, count, Spread(0.0, false), &a.c(), &b.c(), None);
            assert_eq!(status == OK, self.dtype.is_float());
            if status == OK {
                let mean = |terms: &[f64], power| {
                    terms.iter().map(|term| term.powi(power)).sum::<f64>() / terms.len() as f64
                };
                a.expect_near(&each(&|terms| mean(terms, 2) - mean(terms, 1).powi(2)));
                b.expect_near(&each(&|terms| mean(terms, 1)));
                assert_eq!(symsum_norm(x, dims, count, NORM_TWO, &a.c(), None), OK);
                a.expect_near(&each(&|terms| (mean(terms, 2) * terms.len() as f64).sqrt()));
            }
        }
        Some(())
    }

    pub fn pool(&self, window: Window) -> Option<()> {
        let &[n, c, height, width] = &self.sizes[..] else { return None };
        let Window(size, stride, padding) = window;
        let (sides, mut counts) = ([height as usize, width as usize], [0; 2]);
        for i in 0..2 {
            counts[i] = (sides[i] + 2 * padding[i]).checked_sub(size[i])? / stride[i] + 1;
        }
        let usable = self.dtype.is_float() && !self.sizes.contains(&0);
        let mut x = self.operand(0, self.dtype, 0).filter(|_| usable)?;
        let sizes = [n, c, counts[0] as i64, counts[1] as i64];
        let (mut out, mut at) =
            (self.output(self.dtype, &sizes)?, self.output(Dtype::I64, &sizes)?);
        let mut grad_x = Owned::output(self.dtype, &self.sizes, Layout::default())?;
        // SAFETY: see `Case`.
        unsafe {
            assert_eq!(symsum_max_pool(&x.c(), window, &out.c(), &at.c(), None), OK);
            assert_eq!(symsum_max_pool_backward(&out.c(), &at.c(), &grad_x.c(), None), OK);
        }
        let span = |i: usize, step: usize| {
            let start = step * stride[i];
            start.saturating_sub(padding[i])..(start + size[i] - padding[i]).min(sides[i])
        };
        let (values, [mut best, mut places]) = (x.values(), [vec![], vec![]]);
        let mut sums = vec![0.0; values.len()];
        let area = sides[0] * sides[1];
        for (plane, sums) in values.chunks(area).zip(sums.chunks_mut(area)) {
            for i in 0..counts[0] * counts[1] {
                let cells = span(0, i / counts[1])
                    .flat_map(|row| span(1, i % counts[1]).map(move |j| row * sides[1] + j));
                let place = cells.reduce(|a, b| if plane[b] > plane[a] { b } else { a })?;
                best.push(plane[place]);
                places.push(place as f64);
                sums[place] += plane[place];
            }
        }
        out.expect(&best);
        at.expect(&places);
        grad_x.expect(&sums);
        Some(())
    }

    pub fn batch_norm(&self) -> Option<()> {
        let usable = self.dtype.is_float() && !self.sizes.contains(&0);
        let count = *self.sizes.get(1).filter(|_| usable)? as usize;
        let channels: Vec<_> =
            (0..count).map(|c| [(c % 3) as f64, 0.5, 4.0, (c % 5) as f64]).collect();
        let (mut x, mut grad) = (self.operand(0, self.dtype, 0)?, self.operand(1, self.dtype, 0)?);
        let mut out = self.output(self.dtype, &self.sizes)?;
        let (values, incoming) = (x.values(), grad.values());
        let (mut exact, mut exact_sums) = (vec![], vec![[0.0; 2]; count]);
        for (i, c) in sources(&self.cut(!2), &self.sizes).into_iter().enumerate() {
            let [mean, inverse, weight, bias] = channels[c];
            exact.push((values[i] - mean) * inverse * weight + bias);
            exact_sums[c][0] += incoming[i] * (values[i] - mean) * inverse;
            exact_sums[c][1] += incoming[i];
        }
        let (known, mut sums) = (channels.as_ptr(), vec![[0.0; 2]; count]);
        // SAFETY: see `Case`; and there are `count` channels and sums.
        unsafe {
            assert_eq!(symsum_batch_norm(&x.c(), known, count, &out.c(), None), OK);
            out.expect(&exact);
            let (grad, x, to) = (&grad.c(), &x.c(), sums.as_mut_ptr());
            let status =
                symsum_batch_norm_backward(grad, x, known, count, false, to, &out.c(), None);
            assert_eq!(status, OK);
        }
        assert_eq!(sums, exact_sums);
        out.expect(&incoming.iter().map(|grad| 2.0 * grad).collect::<Vec<_>>());
        Some(())
    }
}
