//! The entries that make masks, and those that select by them.

use std::ptr::null_mut;

use crate::Case;
use crate::c::*;
use crate::tensor::{Dtype, Owned};

pub const COMPARISONS: [fn(&f64, &f64) -> bool; 6] =
    [f64::eq, f64::ne, f64::lt, f64::le, f64::gt, f64::ge];

impl Case {
    pub fn mark(&self, comparison: usize, value: i8) -> Option<()> {
        let (mut x, mut out) =
            (self.operand(0, self.dtype, 0)?, self.output(Dtype::Bool, &self.sizes)?);
        let test = Predicate(comparison as u32, Dtype::I64 as u32, value.into(), 0.0);
        // SAFETY: see `Case`.
        assert_eq!(unsafe { symsum_mark(&x.c(), test, &out.c(), None) }, OK);
        let meets = |x: &f64| f64::from(COMPARISONS[comparison](x, &value.into()));
        out.expect(&x.values().iter().map(meets).collect::<Vec<_>>());

        // SAFETY: see `Case`.
        let status = unsafe { symsum_classify(&x.c(), FINITE, &out.c(), None) };
        assert_eq!(status == OK, self.dtype.is_float());
        (status == OK).then(|| out.expect(&vec![1.0; x.values().len()]))
    }

    /// `code` counts through the comparisons, the logic and the arithmetic.
    pub fn binary(&self, code: usize, [first, second]: [u8; 2]) -> Option<()> {
        let (entry, kind, from, to): (Binary, _, _, _) = match code {
            0..6 => (symsum_compare, code, self.dtype, Dtype::Bool),
            6..9 => (symsum_logic, code - 6, Dtype::Bool, Dtype::Bool),
            _ if self.dtype > Dtype::F64 => return None,
            _ => (symsum_arithmetic, code - 9, self.dtype, self.dtype),
        };
        let (mut a, mut b) =
            (self.operand(0, from, first)?, self.operand(1, from, second & !first)?);
        let mut out = self.output(to, &self.sizes)?;
        // SAFETY: see `Case`.
        assert_eq!(unsafe { entry(&a.c(), kind as u32, &b.c(), &out.c(), None) }, OK);
        let exact = |(a, b): (f64, f64)| match code {
            0..6 => f64::from(COMPARISONS[code](&a, &b)),
            6..9 => [a.min(b), a.max(b), f64::from(a != b)][kind],
            _ => [a + b, a - b, a * b, a / b][kind],
        };
        let pairs = a.expanded(&self.sizes).into_iter().zip(b.expanded(&self.sizes));
        out.expect(&pairs.map(exact).collect::<Vec<_>>());
        Some(())
    }

    pub fn copy(&self, from_bool: bool, to_bool: bool) -> Option<()> {
        let [from, to] = [from_bool, to_bool].map(|is| if is { Dtype::Bool } else { self.dtype });
        let (mut x, mut out) = (self.operand(0, from, 0)?, self.output(to, &self.sizes)?);
        // SAFETY: see `Case`.
        assert_eq!(unsafe { symsum_copy(&x.c(), &out.c(), None) }, OK);
        out.expect(&x.values());
        Some(())
    }

    pub fn select(&self, broadcast: [u8; 3]) -> Option<()> {
        let mut condition = self.operand(0, Dtype::Bool, broadcast[0])?;
        let mut a = self.operand(1, self.dtype, broadcast[1])?;
        let mut b = self.operand(2, self.dtype, broadcast[2] & !(broadcast[0] & broadcast[1]))?;
        let mut out = self.output(self.dtype, &self.sizes)?;
        let mut value = Owned::input(self.dtype, &[], Default::default(), 9)?;
        let [chosen, yes, no] = [&condition, &a, &b].map(|each| each.expanded(&self.sizes));
        // SAFETY: see `Case`.
        assert_eq!(unsafe { symsum_where(&condition.c(), &a.c(), &b.c(), &out.c(), None) }, OK);
        let exact = |yes: &dyn Fn(usize) -> f64| {
            (0..no.len()).map(|i| if chosen[i] != 0.0 { yes(i) } else { no[i] }).collect::<Vec<_>>()
        };
        out.expect(&exact(&|i| yes[i]));
        // SAFETY: see `Case`.
        assert_eq!(unsafe { symsum_masked_fill(&out.c(), &condition.c(), &value.c(), None) }, OK);
        let filler = value.values()[0];
        out.expect(&exact(&|_| filler));
        Some(())
    }

    /// The indices are any small numbers, so some miss a short matrix.
    pub fn take(&self, count: i64) -> Option<()> {
        let &[rows, width] = &self.sizes[..] else { return None };
        let mut indices = Owned::input(Dtype::I64, &[count], self.layouts[1], 3)?;
        let (mut x, mut out) =
            (self.operand(0, self.dtype, 0)?, self.output(self.dtype, &[count, width])?);
        // SAFETY: see `Case`.
        let status = unsafe { symsum_take(&x.c(), &indices.c(), &out.c(), None) };
        let (numbers, values) =
            (indices.values().into_iter().map(|index| index as i64), x.values());
        let fits = width == 0 || numbers.clone().all(|index| (-rows..rows).contains(&index));
        assert_eq!(status == OK, fits && self.dtype != Dtype::Bool);
        let row =
            |index: i64| (0..width).map(move |at| (index.rem_euclid(rows) * width + at) as usize);
        (status == OK)
            .then(|| out.expect(&numbers.flat_map(row).map(|at| values[at]).collect::<Vec<_>>()))
    }

    /// The mask stands for the axes from `dim` to `end`.
    pub fn transfer(&self, dim: usize, end: usize) -> Option<()> {
        let axes = self.sizes.get(dim..end).filter(|axes| !axes.is_empty())?;
        let mut mask = Owned::input(Dtype::Bool, axes, self.layouts[1], 3)?;
        let (set, inner) = (mask.values(), self.sizes[end..].iter().product::<i64>() as usize);
        let count = set.iter().sum::<f64>() as i64;
        let sizes = [&self.sizes[..dim], &[count], &self.sizes[end..]].concat();
        let (mut x, mut part) = (self.operand(0, self.dtype, 0)?, self.output(self.dtype, &sizes)?);
        let mut back = Owned::output(self.dtype, &self.sizes, self.layouts[2])?;
        let (values, before, mut matches) = (x.values(), back.values(), null_mut());
        let not_zero = Predicate(1, Dtype::I64 as u32, 0, 0.0);
        // SAFETY: see `Case`; and the matches are freed once.
        unsafe {
            assert_eq!(symsum_find(&mask.c(), not_zero, &mut 0, &mut matches, None), OK);
            assert_eq!(symsum_matches_gather(matches, &x.c(), dim, &part.c(), None), OK);
            assert_eq!(symsum_matches_scatter(matches, &part.c(), &back.c(), dim, None), OK);
            symsum_matches_free(matches);
        }
        let (all, chosen) = (0..values.len(), |i: &usize| set[i / inner % set.len()] != 0.0);
        part.expect(&all.clone().filter(chosen).map(|i| values[i]).collect::<Vec<_>>());
        back.expect(
            &all.map(|i| if chosen(&i) { values[i] } else { before[i] }).collect::<Vec<_>>(),
        );
        Some(())
    }
}
