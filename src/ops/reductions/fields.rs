//! States that are a few numbers of one type.

use std::marker::PhantomData;

use symsum_base::driver::{Span, SpanMut};
use symsum_base::simd::{Select, Simd, SimdBase, SimdElement, mask_of};

/// A state of `N` numbers, where `N` is a power of two. `Meaning` only tells the kinds of state apart,
/// so that each can combine in its own way. In memory a state's numbers lie together, while in a
/// kernel each of the `N` has a vector, with a lane for each state.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Fields<T, const N: usize, Meaning>(pub [T; N], PhantomData<Meaning>);

impl<T: SimdElement, const N: usize, Meaning: Copy> Fields<T, N, Meaning> {
    #[inline(always)]
    pub const fn new(numbers: [T; N]) -> Self {
        Self(numbers, PhantomData)
    }

    #[inline(always)]
    fn numbers<const WRITE: bool>(states: Span<'_, Self, WRITE>) -> Span<'_, T, WRITE> {
        // SAFETY: a state is exactly `N` numbers, and any numbers make one.
        unsafe { states.transmute() }
    }

    #[inline(always)]
    pub fn splat<S: Simd, V: SimdBase<S, Element = T>>(self, simd: S) -> [V; N] {
        let mut vectors = [V::splat(simd, self.0[0]); N];
        for (vector, number) in vectors.iter_mut().zip(self.0) {
            *vector = V::splat(simd, number);
        }
        vectors
    }

    /// Loads a vector's worth of states, and separates their fields into a vector each.
    #[inline(always)]
    pub fn read<S: Simd, V: SimdBase<S, Element = T>>(
        simd: S,
        from: Span<Self>,
        at: usize,
    ) -> [V; N] {
        let from = Self::numbers(from.part(at, V::LEN));
        let mut vectors = [V::splat(simd, T::default()); N];
        for (i, vector) in vectors.iter_mut().enumerate() {
            *vector = from.vector(simd, i);
        }
        for _ in 0..N.ilog2() {
            let old = vectors;
            for i in 0..N / 2 {
                (vectors[i], vectors[i + N / 2]) = old[2 * i].deinterleave(old[2 * i + 1]);
            }
        }
        vectors
    }

    /// The reverse of [`Self::read`].
    #[inline(always)]
    pub fn write<S: Simd, V: SimdBase<S, Element = T>>(
        mut vectors: [V; N],
        to: SpanMut<Self>,
        at: usize,
    ) {
        for _ in 0..N.ilog2() {
            let old = vectors;
            for i in 0..N / 2 {
                (vectors[2 * i], vectors[2 * i + 1]) = old[i].interleave(old[i + N / 2]);
            }
        }
        let to = Self::numbers(to.part(at, V::LEN));
        for (i, vector) in vectors.into_iter().enumerate() {
            to.store(i * V::LEN, vector);
        }
    }

    /// The lanes of `a` that have a bit set, and the others of `b`.
    #[inline(always)]
    pub fn pick<S: Simd, V: SimdBase<S, Element = T>>(
        bits: u64,
        mut a: [V; N],
        b: [V; N],
    ) -> [V; N] {
        let mask = mask_of(a[0], bits);
        for (a, b) in a.iter_mut().zip(b) {
            *a = mask.select(*a, b);
        }
        a
    }
}

/// The methods of a `Partial` that only move the lanes of a [`Fields`].
macro_rules! move_fields {
    () => {
        #[inline(always)]
        fn start<S: Simd>(simd: S) -> Self::Lanes<S> {
            Self::START.splat(simd)
        }

        #[inline(always)]
        fn load<S: Simd>(simd: S, from: Span<Self>, at: usize) -> Self::Lanes<S> {
            Self::read(simd, from, at)
        }

        #[inline(always)]
        fn store<S: Simd>(lanes: Self::Lanes<S>, to: SpanMut<Self>, at: usize) {
            Self::write(lanes, to, at);
        }

        #[inline(always)]
        fn choose<S: Simd>(bits: u64, a: Self::Lanes<S>, b: Self::Lanes<S>) -> Self::Lanes<S> {
            Self::pick(bits, a, b)
        }
    };
}
pub(crate) use move_fields;
