//! Random shapes, strides, dims and dtypes through the C ABI, against naive references.

#![no_main]

mod c;
#[path = "../../kernels/internal/mod.rs"]
mod internal;
mod masks;
mod statistics;
#[allow(dead_code, unused_imports, unused_macros, reason = "the other kernel tests use the rest")]
#[path = "../../kernels/support.rs"]
mod support;
mod tensor;

use std::ptr::{null, null_mut};

use c::*;
use libfuzzer_sys::arbitrary::{self, Arbitrary};
use libfuzzer_sys::fuzz_target;
use tensor::{Dtype, Layout, MOST_AXES, MOST_ELEMENTS, Owned, sources};

#[derive(Arbitrary, Debug)]
enum Op {
    Activation {
        dim: i8,
    },
    Reduce {
        mean: bool,
        count: bool,
        dims: Vec<i8>,
    },
    Find {
        comparison: u8,
        value: i8,
    },
    /// A bit for each axis that an operand is broadcast along.
    Paired([u8; 2]),
    Where([u8; 3]),
    Binary(u8, [u8; 2]),
    Copy([bool; 2]),
    Transfer([u8; 2]),
    Take(u8),
    Statistics(u8),
    Pool([[u8; 2]; 3]),
    BatchNorm,
    /// A kernel that only the switch calls, which has no C entry: a case of its tests, by its seed.
    Internal(u8, u64),
    /// Sizes and strides that no memory backs.
    Describe(Vec<(i64, i64)>),
}

#[derive(Arbitrary, Debug)]
struct Input {
    op: Op,
    dtype: Dtype,
    rank: u8,
    /// A number and a shift for each size, so that all magnitudes are as likely.
    sizes: [(u16, u8); MOST_AXES],
    layouts: [Layout; 4],
}

/// Each method checks one family of entries, or returns `None` if the case is too large for it.
/// In all of them, every tensor describes its own buffer, which is what makes the calls sound.
struct Case {
    dtype: Dtype,
    sizes: Vec<i64>,
    layouts: [Layout; 4],
}

impl Case {
    /// Operand `i`, with a size of 1 along each axis that has a bit in `broadcast`.
    fn operand(&self, i: usize, dtype: Dtype, broadcast: u8) -> Option<Owned> {
        Owned::input(dtype, &self.cut(broadcast), self.layouts[i], 77 * i as u32)
    }

    fn cut(&self, axes: u8) -> Vec<i64> {
        let size = |(axis, &size)| if axes >> axis & 1 == 1 { 1 } else { size };
        self.sizes.iter().enumerate().map(size).collect()
    }

    fn output(&self, dtype: Dtype, sizes: &[i64]) -> Option<Owned> {
        Owned::output(dtype, sizes, self.layouts[3])
    }

    fn axis(&self, dim: i8) -> Option<usize> {
        let axes = self.sizes.len().max(1) as i8;
        (-axes..axes).contains(&dim).then(|| dim.rem_euclid(axes) as usize)
    }

    fn activation(&self, dim: i8) -> Option<()> {
        let (spec, mut len) = (Activation(0, dim.into(), [0.0; 2]), 0);
        let (mut x, mut grad) = (self.operand(0, self.dtype, 0)?, self.operand(1, self.dtype, 0)?);
        let mut y = self.output(self.dtype, &self.sizes)?;
        // SAFETY: see `Case`.
        let status = unsafe { symsum_activation_mask_len(spec, &y.c(), &mut len) };
        assert_eq!(status == OK, self.dtype.is_float() && self.axis(dim).is_some());
        let axis = self.axis(dim).filter(|_| status == OK)?;

        let channels = self.sizes.get(axis).map_or(1, |&size| size as usize);
        let inner = self.sizes.iter().skip(axis + 1).product::<i64>() as usize;
        let (input, incoming) = (x.values(), grad.values());
        let (mut exact, mut exact_grad) = (vec![0.0; input.len()], incoming.clone());
        for (i, &x) in input.iter().enumerate() {
            let channel = i / inner % channels;
            let j = i + (channel + channels / 2) % channels * inner - channel * inner;
            exact[if x > 0.0 { i } else { j }] += x;
            if x <= 0.0 {
                exact_grad[i] = (incoming[if x == 0.0 { i } else { j }] + incoming[j]) / 2.0;
            }
        }

        let mut mask = vec![0; len];
        let bits = mask.as_mut_ptr();
        // SAFETY: see `Case`; and the mask has its length.
        unsafe {
            assert_eq!(symsum_activation_forward(spec, &x.c(), &y.c(), bits, len, None), OK);
            y.expect(&exact);
            assert_eq!(symsum_activation_backward(spec, &grad.c(), bits, len, &y.c(), None), OK);
            y.expect(&exact_grad);
            assert_eq!(symsum_activation_vjp(spec, &grad.c(), &x.c(), &y.c(), None), OK);
            y.expect(&exact_grad);
            let status = symsum_activation_forward_in_place(spec, &x.c(), null_mut(), 0, None);
            assert_eq!(status != OK, x.overlaps());
            x.expect(if status == OK { &exact } else { &input });
        }
        Some(())
    }

    fn reduce(&self, mean: bool, count: bool, dims: &[i8]) -> Option<()> {
        let axes: Option<Vec<usize>> = dims.iter().map(|&dim| self.axis(dim)).collect();
        let reduced = axes.iter().flatten().fold(0u8, |bits, axis| bits | 1 << axis);
        let valid = axes.is_some() && reduced.count_ones() as usize == dims.len();
        let (reduction, dtype): (Reduction, _) = match (count, mean, self.dtype.is_float()) {
            (true, ..) => (symsum_count_nonzero, Dtype::I64),
            (_, true, float) => (symsum_mean, if float { self.dtype } else { Dtype::F64 }),
            (_, _, float) => (symsum_sum, if float { self.dtype } else { Dtype::I64 }),
        };
        let kept = self.cut(if dims.is_empty() { u8::MAX } else { reduced });
        let (mut x, mut out) = (self.operand(0, self.dtype, 0)?, self.output(dtype, &kept)?);
        let (before, dims): (_, Vec<i64>) =
            (out.values(), dims.iter().map(|&dim| dim.into()).collect());
        // SAFETY: see `Case`.
        let status = unsafe { reduction(&x.c(), dims.as_ptr(), dims.len(), &out.c(), None) };
        assert_eq!(status == OK, valid);
        if !valid {
            assert!(axes.is_some() || [BAD_DIM, BAD_ARGUMENT].contains(&status));
            assert_eq!(out.values(), before);
            return Some(());
        }
        let (values, mut exact) = (x.values(), vec![0.0; before.len()]);
        for (&value, to) in values.iter().zip(sources(&kept, &self.sizes)) {
            exact[to] += if count { f64::from(value != 0.0) } else { value };
        }
        if mean && !count {
            exact.iter_mut().for_each(|sum| *sum /= (values.len() / before.len()) as f64);
        }
        out.expect(&exact);
        Some(())
    }

    fn find(&self, comparison: usize, value: i8) -> Option<()> {
        let mut x = self.operand(0, self.dtype, 0)?;
        let meets = masks::COMPARISONS[comparison];
        let values = x.values();
        let found: Vec<usize> =
            (0..values.len()).filter(|&i| meets(&values[i], &value.into())).collect();
        let coordinate = |i: usize, axis: usize| {
            (i as i64 / self.sizes[axis + 1..].iter().product::<i64>() % self.sizes[axis]) as f64
        };
        let (rank, len) = (self.sizes.len(), found.len() as i64);
        let (mut flat, mut full) =
            (self.output(Dtype::I64, &[len])?, self.output(Dtype::I64, &[len, rank as i64])?);
        let test = Predicate(comparison as u32, Dtype::I64 as u32, value.into(), 0.0);
        let (mut counts, mut matches) = ([0; 2], null_mut());
        // SAFETY: see `Case`; and the matches are freed once.
        unsafe {
            assert_eq!(symsum_count(&x.c(), test, &mut counts[0], None), OK);
            assert_eq!(symsum_find(&x.c(), test, &mut counts[1], &mut matches, None), OK);
            assert_eq!(counts, [found.len(); 2]);
            assert_eq!(symsum_matches_write(matches, &flat.c(), None), OK);
            assert_eq!(symsum_matches_write(matches, &full.c(), None), OK);
            symsum_matches_free(matches);
        }
        flat.expect(&found.iter().map(|&i| i as f64).collect::<Vec<_>>());
        let rows = found.iter().flat_map(|&i| (0..rank).map(move |axis| coordinate(i, axis)));
        full.expect(&rows.collect::<Vec<_>>());
        Some(())
    }

    fn paired(&self, [first, second]: [u8; 2]) -> Option<()> {
        let (&width, pairs) = self.sizes.split_last().filter(|_| self.dtype.is_float())?;
        let leading = (1 << pairs.len()) - 1;
        let mut a = self.operand(0, self.dtype, first & leading)?;
        let mut b = self.operand(1, self.dtype, second & !first & leading)?;
        let mut grad = Owned::input(self.dtype, pairs, self.layouts[2], 5)?;
        let mut out = self.output(self.dtype, pairs)?;
        let mut grad_a = Owned::output(self.dtype, &a.sizes, Layout::default())?;
        let mut grad_b = Owned::output(self.dtype, &b.sizes, Layout::default())?;
        // SAFETY: see `Case`.
        unsafe {
            let (a, b, to) = (&a.c(), &b.c(), [&grad_a.c(), &grad_b.c()]);
            assert_eq!(symsum_paired_forward(0, 0.0, a, b, &out.c(), None), OK);
            assert_eq!(
                symsum_paired_backward(0, 0.0, a, b, &grad.c(), to[0], to[1], None, None),
                OK
            );
        }
        let [x, y, weights] = [&a, &b, &grad].map(Owned::values);
        let [mut by_x, mut by_y, mut exact] = [&x, &y, &weights].map(|like| vec![0.0; like.len()]);
        let places = sources(&a.sizes, &self.sizes).into_iter().zip(sources(&b.sizes, &self.sizes));
        for (element, (i, j)) in places.enumerate() {
            let pair = element / width as usize;
            exact[pair] += x[i] * y[j];
            by_x[i] += weights[pair] * y[j];
            by_y[j] += weights[pair] * x[i];
        }
        out.expect(&exact);
        grad_a.expect(&by_x);
        grad_b.expect(&by_y);
        Some(())
    }

    /// A tensor with a negative number, or that reaches past any memory, must be refused unread.
    fn describe(&self, axes: &[(i64, i64)]) -> Option<()> {
        let (sizes, strides): (Vec<i64>, Vec<i64>) = axes.iter().copied().unzip();
        let reach = |&(size, stride): &(i64, i64)| (size as f64 - 1.0) * stride as f64;
        let too_far = !sizes.contains(&0) && axes.iter().map(reach).sum::<f64>() > 1e19;
        let mut out = self.output(Dtype::F64, &[])?;
        let x = Tensor(out.c().0, self.dtype as u32, axes.len(), sizes.as_ptr(), strides.as_ptr());
        if too_far || sizes.iter().chain(&strides).any(|&number| number < 0) {
            // SAFETY: the call must fail before it reads an element.
            assert_eq!(unsafe { symsum_sum(&x, null(), 0, &out.c(), None) }, BAD_ARGUMENT);
        } else if self.dtype.is_float() {
            // SAFETY: this entry reads no element.
            let status =
                unsafe { symsum_activation_mask_len(Activation(0, 0, [0.0; 2]), &x, &mut 0) };
            assert!([OK, BAD_ARGUMENT].contains(&status));
        }
        Some(())
    }
}

fuzz_target!(|input: Input| {
    let Input { op, dtype, rank, sizes, layouts } = input;
    // Sizes are cut down until the tensor fits, rather than the case thrown away.
    let mut room = MOST_ELEMENTS;
    let size = |&(size, shift): &(u16, u8)| {
        let size = ((2 * i64::from(size) + i64::from(shift >> 7)) >> (shift % 17)).min(room);
        room /= size.max(1);
        size
    };
    let case = Case {
        dtype,
        sizes: sizes.iter().take(usize::from(rank) % (MOST_AXES + 1)).map(size).collect(),
        layouts,
    };
    match op {
        Op::Activation { dim } => case.activation(dim % 7),
        Op::Reduce { mean, count, dims } => {
            case.reduce(mean, count, &dims.iter().map(|dim| dim % 7).collect::<Vec<_>>())
        }
        Op::Find { comparison, value } => {
            let (comparison, value) = (usize::from(comparison % 6), value % 5);
            case.find(comparison, value).and(case.mark(comparison, value))
        }
        Op::Paired(broadcast) => case.paired(broadcast),
        Op::Where(broadcast) => case.select(broadcast),
        Op::Binary(code, broadcast) => case.binary(usize::from(code % 13), broadcast),
        Op::Copy([from_bool, to_bool]) => case.copy(from_bool, to_bool),
        Op::Transfer([dim, len]) => case.transfer((dim % 4).into(), (dim % 4 + len % 4).into()),
        Op::Take(count) => case.take(count.into()),
        Op::Statistics(reduced) => case.statistics(reduced),
        Op::Pool([size, stride, padding]) => {
            let [size, stride] = [size, stride].map(|pair| pair.map(|n| usize::from(n % 5) + 1));
            case.pool(Window(size, stride, [0, 1].map(|i| usize::from(padding[i]) % size[i])))
        }
        Op::BatchNorm => case.batch_norm(),
        Op::Internal(kind, seed) => return internal::run_case(kind, seed),
        Op::Describe(axes) => case.describe(&axes),
    };
});
