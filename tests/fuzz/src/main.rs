//! Random shapes, strides and dims through the C ABI, against naive references.
//!
//! Each buffer is exactly as long as its tensor, so AddressSanitizer sees any access outside it.

#![no_main]

use std::ptr::{null, null_mut};

use libfuzzer_sys::arbitrary::{self, Arbitrary};
use libfuzzer_sys::fuzz_target;
use symsum as _;

#[repr(C)]
struct Tensor(*mut u8, u32, usize, *const i64, *const i64);
#[derive(Clone, Copy)]
#[repr(C)]
struct Activation(u32, i64, [f64; 2]);
#[repr(C)]
struct Predicate(u32, u32, i64, f64);
type Threads = *const u8;

unsafe extern "C" {
    fn symsum_activation_mask_len(a: Activation, y: &Tensor, len: &mut usize) -> u32;
    fn symsum_activation_forward(
        a: Activation,
        x: &Tensor,
        y: &Tensor,
        mask: *mut u8,
        len: usize,
        t: Threads,
    ) -> u32;
    fn symsum_activation_forward_in_place(
        a: Activation,
        x: &Tensor,
        mask: *mut u8,
        len: usize,
        t: Threads,
    ) -> u32;
    fn symsum_activation_backward(
        a: Activation,
        g: &Tensor,
        mask: *const u8,
        len: usize,
        x: &Tensor,
        t: Threads,
    ) -> u32;
    fn symsum_sum(x: &Tensor, dims: *const i64, count: usize, out: &Tensor, t: Threads) -> u32;
    fn symsum_find(
        x: &Tensor,
        p: Predicate,
        count: &mut usize,
        matches: &mut *mut u8,
        t: Threads,
    ) -> u32;
    fn symsum_matches_write(matches: *mut u8, out: &Tensor, t: Threads) -> u32;
    fn symsum_matches_free(matches: *mut u8);
    fn symsum_paired_forward(
        kind: u32,
        gamma: f64,
        a: &Tensor,
        b: &Tensor,
        out: &Tensor,
        t: Threads,
    ) -> u32;
    fn symsum_where(condition: &Tensor, a: &Tensor, b: &Tensor, out: &Tensor, t: Threads) -> u32;
}

const F32: u32 = 0;
const BOOL: u32 = 4;
const I64: u32 = 9;
const MOST_ELEMENTS: i64 = 40_000;

#[derive(Arbitrary, Debug)]
enum Stride {
    /// That of a row-major tensor.
    Packed,
    Small(u8),
    Large(u16),
    /// Negative, or too large to address.
    Invalid(bool),
}

#[derive(Arbitrary, Debug)]
enum Op {
    Activation(i8),
    Sum(Vec<i8>),
    Find,
    Paired,
    Where,
}

struct Owned<T> {
    data: Vec<T>,
    dtype: u32,
    sizes: Vec<i64>,
    strides: Vec<i64>,
}

/// Every index of a shape, in row-major order.
fn indices(sizes: &[i64]) -> Vec<Vec<i64>> {
    sizes.iter().fold(vec![vec![]], |outer, &size| {
        outer.iter().flat_map(|index| (0..size).map(move |i| [index, &[i][..]].concat())).collect()
    })
}

impl<T: Copy + Default> Owned<T> {
    fn packed(dtype: u32, sizes: &[i64]) -> Self {
        let strides = (0..sizes.len()).map(|axis| sizes[axis + 1..].iter().product()).collect();
        let data = vec![T::default(); sizes.iter().product::<i64>() as usize];
        Self { data, dtype, sizes: sizes.to_vec(), strides }
    }

    fn c(&mut self) -> Tensor {
        Tensor(
            self.data.as_mut_ptr().cast(),
            self.dtype,
            self.sizes.len(),
            self.sizes.as_ptr(),
            self.strides.as_ptr(),
        )
    }

    fn offset(&self, index: &[i64]) -> usize {
        index.iter().zip(&self.strides).map(|(i, stride)| i * stride).sum::<i64>() as usize
    }

    fn at(&self, index: &[i64]) -> T {
        self.data[self.offset(index)]
    }
}

fn axis_of(dim: i8, rank: usize) -> Option<usize> {
    let axes = rank.max(1) as i8;
    (-axes..axes).contains(&dim).then(|| dim.rem_euclid(axes) as usize)
}

fn activation(x: &mut Owned<f32>, all: &[Vec<i64>], dim: i8) {
    let spec = Activation(0, dim.into(), [0.0; 2]);
    let (mut y, mut len) = (Owned::<f32>::packed(F32, &x.sizes), 0);
    // SAFETY: the tensor describes its own buffer.
    let status = unsafe { symsum_activation_mask_len(spec, &y.c(), &mut len) };
    let Some(axis) = axis_of(dim, x.sizes.len()) else { return assert_eq!(status, 1) };
    let rolled = |index: &[i64], sign: i64| {
        let mut index = index.to_vec();
        if let Some(channel) = index.get_mut(axis) {
            *channel = (*channel + sign * (x.sizes[axis] / 2)).rem_euclid(x.sizes[axis]);
        }
        x.at(&index)
    };
    let values: Vec<f32> = all.iter().map(|i| x.at(i).max(0.0) + rolled(i, -1).min(0.0)).collect();
    let gradient = |i: &Vec<i64>| match x.at(i) {
        0.0 => rolled(i, 1) / 2.0,
        own if own > 0.0 => own,
        _ => rolled(i, 1),
    };
    let gradients: Vec<f32> = all.iter().map(gradient).collect();
    let mut offsets: Vec<usize> = all.iter().map(|i| x.offset(i)).collect();
    offsets.sort_unstable();
    let overlaps = offsets.windows(2).any(|pair| pair[0] == pair[1]);

    let mut mask = vec![0; len];
    // SAFETY: each tensor describes its own buffer, and the mask has its length.
    unsafe {
        assert_eq!(
            symsum_activation_forward(spec, &x.c(), &y.c(), mask.as_mut_ptr(), len, null()),
            0
        );
        assert_eq!(y.data, values);
        assert_eq!(symsum_activation_backward(spec, &x.c(), mask.as_ptr(), len, &y.c(), null()), 0);
        assert_eq!(y.data, gradients);
        assert_eq!(
            symsum_activation_forward_in_place(spec, &x.c(), null_mut(), 0, null()) != 0,
            overlaps
        );
    }
    assert!(overlaps || all.iter().map(|i| x.at(i)).eq(values));
}

fn sum(x: &mut Owned<f32>, all: &[Vec<i64>], dims: &[i8]) {
    let mut axes: Vec<_> = dims.iter().map(|&dim| axis_of(dim, x.sizes.len())).collect();
    axes.sort_unstable();
    let valid = !axes.contains(&None) && axes.windows(2).all(|pair| pair[0] != pair[1]);
    let reduce = |values: &[i64], to: i64| -> Vec<i64> {
        let reduced = |axis| dims.is_empty() || axes.contains(&Some(axis));
        values.iter().enumerate().map(|(axis, &own)| if reduced(axis) { to } else { own }).collect()
    };
    let mut out = Owned::<f32>::packed(F32, &reduce(&x.sizes, 1));
    let mut exact = out.data.clone();
    let dims: Vec<i64> = dims.iter().map(|&dim| dim.into()).collect();
    // SAFETY: each tensor describes its own buffer.
    assert_eq!(
        unsafe { symsum_sum(&x.c(), dims.as_ptr(), dims.len(), &out.c(), null()) } == 0,
        valid
    );
    if valid {
        all.iter().for_each(|i| exact[out.offset(&reduce(i, 0))] += x.at(i));
    }
    assert_eq!(out.data, exact);
}

fn find(x: &mut Owned<f32>, all: &[Vec<i64>]) {
    let (mut count, mut matches) = (0, null_mut());
    // SAFETY: each tensor describes its own buffer, and the matches are freed once.
    unsafe {
        assert_eq!(
            symsum_find(&x.c(), Predicate(4, I64, 1, 0.0), &mut count, &mut matches, null()),
            0
        );
        let mut out = Owned::<i64>::packed(I64, &[count as i64, x.sizes.len() as i64]);
        assert_eq!(symsum_matches_write(matches, &out.c(), null()), 0);
        symsum_matches_free(matches);
        assert!(all.iter().filter(|i| x.at(i) > 1.0).flatten().eq(&out.data));
    }
}

fn paired(x: &mut Owned<f32>, all: &[Vec<i64>]) {
    let rank = x.sizes.len().saturating_sub(1);
    let mut out = Owned::<f32>::packed(F32, &x.sizes[..rank]);
    // SAFETY: each tensor describes its own buffer.
    let status = unsafe { symsum_paired_forward(0, 0.0, &x.c(), &x.c(), &out.c(), null()) };
    assert_eq!(status != 0, x.sizes.is_empty());
    let mut exact = vec![0.0; out.data.len()];
    all.iter().filter(|_| status == 0).for_each(|i| exact[out.offset(i)] += x.at(i).powi(2));
    assert_eq!(out.data, exact);
}

fn select(x: &mut Owned<f32>, all: &[Vec<i64>]) {
    let (mut out, mut zero) = (Owned::<f32>::packed(F32, &x.sizes), Owned::<f32>::packed(F32, &[]));
    let data = x.data.iter().map(|&x| u8::from(x > 0.0) * 3).collect();
    let mut positive =
        Owned { data, dtype: BOOL, sizes: x.sizes.clone(), strides: x.strides.clone() };
    // SAFETY: each tensor describes its own buffer.
    assert_eq!(unsafe { symsum_where(&positive.c(), &x.c(), &zero.c(), &out.c(), null()) }, 0);
    assert!(all.iter().map(|i| x.at(i).max(0.0)).eq(out.data));
}

fuzz_target!(|case: (Op, Vec<(u16, u8, Stride)>)| {
    let (op, axes) = case;
    let sizes: Vec<i64> =
        axes.iter().take(6).map(|&(size, shift, _)| i64::from(size >> (shift % 16))).collect();
    if sizes
        .iter()
        .try_fold(1, |len, &size| Some(len * size.max(1)).filter(|&len| len <= MOST_ELEMENTS))
        .is_none()
    {
        return;
    }
    let mut x = Owned::<f32>::packed(F32, &sizes);
    for (stride, (_, _, choice)) in x.strides.iter_mut().zip(&axes) {
        *stride = match *choice {
            Stride::Packed => *stride,
            Stride::Small(stride) => stride.into(),
            Stride::Large(stride) => stride.into(),
            Stride::Invalid(negative) => {
                if negative {
                    -1
                } else {
                    i64::MAX
                }
            }
        };
    }
    let empty = sizes.contains(&0);
    let reach = sizes
        .iter()
        .zip(&x.strides)
        .map(|(&size, &stride)| i128::from(size - 1) * i128::from(stride));
    let span = if empty { 0 } else { reach.sum::<i128>() + 1 };
    if x.strides.contains(&-1) || span > i64::MAX.into() {
        let mut out = Owned::<f32>::packed(F32, &[]);
        // SAFETY: the strides are refused before anything is read.
        return assert_eq!(unsafe { symsum_sum(&x.c(), null(), 0, &out.c(), null()) }, 3);
    }
    if span > 8 * i128::from(MOST_ELEMENTS) {
        return;
    }
    // Small integers, so that sums are exact in any order.
    x.data = (0..span as u32).map(|i| (i.wrapping_mul(2_654_435_761) >> 29) as f32 - 4.0).collect();
    let all = indices(&sizes);
    match op {
        Op::Activation(dim) => activation(&mut x, &all, dim % 8),
        Op::Sum(dims) => sum(&mut x, &all, &dims.iter().map(|dim| dim % 8).collect::<Vec<_>>()),
        Op::Find => find(&mut x, &all),
        Op::Paired => paired(&mut x, &all),
        Op::Where => select(&mut x, &all),
    }
});
