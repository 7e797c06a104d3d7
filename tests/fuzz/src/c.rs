//! The C entries, declared as a foreign caller sees them.

use symsum as _;

#[repr(C)]
pub struct Tensor(pub *mut u8, pub u32, pub usize, pub *const i64, pub *const i64);

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Activation(pub u32, pub i64, pub [f64; 2]);

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Predicate(pub u32, pub u32, pub i64, pub f64);

#[repr(C)]
pub struct Spread(pub f64, pub bool);

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Window(pub [usize; 2], pub [usize; 2], pub [usize; 2]);

/// Always `None`, for the library's own threads.
type Pool<'a> = Option<&'a u8>;

pub type Reduction = unsafe extern "C" fn(&Tensor, *const i64, usize, &Tensor, Pool) -> u32;
pub type Binary = unsafe extern "C" fn(&Tensor, u32, &Tensor, &Tensor, Pool) -> u32;

pub const OK: u32 = 0;
pub const BAD_DIM: u32 = 1;
pub const BAD_ARGUMENT: u32 = 3;
pub const FINITE: u32 = 2;
pub const NORM_TWO: u32 = 1;

unsafe extern "C" {
    pub fn symsum_activation_mask_len(a: Activation, y: &Tensor, len: &mut usize) -> u32;
    pub fn symsum_activation_forward(
        a: Activation,
        x: &Tensor,
        y: &Tensor,
        mask: *mut u8,
        len: usize,
        pool: Pool,
    ) -> u32;
    pub fn symsum_activation_forward_in_place(
        a: Activation,
        x: &Tensor,
        mask: *mut u8,
        len: usize,
        pool: Pool,
    ) -> u32;
    pub fn symsum_activation_backward(
        a: Activation,
        grad: &Tensor,
        mask: *const u8,
        len: usize,
        grad_x: &Tensor,
        pool: Pool,
    ) -> u32;
    pub fn symsum_activation_vjp(
        a: Activation,
        grad: &Tensor,
        x: &Tensor,
        grad_x: &Tensor,
        pool: Pool,
    ) -> u32;
    pub fn symsum_sum(x: &Tensor, dims: *const i64, count: usize, out: &Tensor, pool: Pool) -> u32;
    pub fn symsum_mean(x: &Tensor, dims: *const i64, count: usize, out: &Tensor, pool: Pool)
    -> u32;
    pub fn symsum_count_nonzero(
        x: &Tensor,
        dims: *const i64,
        count: usize,
        out: &Tensor,
        pool: Pool,
    ) -> u32;
    pub fn symsum_count(x: &Tensor, test: Predicate, count: &mut usize, pool: Pool) -> u32;
    pub fn symsum_find(
        x: &Tensor,
        test: Predicate,
        count: &mut usize,
        matches: &mut *mut u8,
        pool: Pool,
    ) -> u32;
    pub fn symsum_matches_write(matches: *mut u8, out: &Tensor, pool: Pool) -> u32;
    pub fn symsum_matches_free(matches: *mut u8);
    pub fn symsum_paired_forward(
        kind: u32,
        gamma: f64,
        x1: &Tensor,
        x2: &Tensor,
        out: &Tensor,
        pool: Pool,
    ) -> u32;
    pub fn symsum_paired_backward(
        kind: u32,
        gamma: f64,
        x1: &Tensor,
        x2: &Tensor,
        grad: &Tensor,
        grad_x1: &Tensor,
        grad_x2: &Tensor,
        grad_gamma: Option<&mut f64>,
        pool: Pool,
    ) -> u32;
    pub fn symsum_where(
        condition: &Tensor,
        a: &Tensor,
        b: &Tensor,
        out: &Tensor,
        pool: Pool,
    ) -> u32;
    pub fn symsum_mark(x: &Tensor, test: Predicate, out: &Tensor, pool: Pool) -> u32;
    pub fn symsum_classify(x: &Tensor, kind: u32, out: &Tensor, pool: Pool) -> u32;
    pub fn symsum_compare(a: &Tensor, kind: u32, b: &Tensor, out: &Tensor, pool: Pool) -> u32;
    pub fn symsum_logic(a: &Tensor, kind: u32, b: &Tensor, out: &Tensor, pool: Pool) -> u32;
    pub fn symsum_arithmetic(a: &Tensor, kind: u32, b: &Tensor, out: &Tensor, pool: Pool) -> u32;
    pub fn symsum_take(x: &Tensor, indices: &Tensor, out: &Tensor, pool: Pool) -> u32;
    pub fn symsum_copy(x: &Tensor, out: &Tensor, pool: Pool) -> u32;
    pub fn symsum_masked_fill(x: &Tensor, mask: &Tensor, value: &Tensor, pool: Pool) -> u32;
    pub fn symsum_matches_gather(
        matches: *mut u8,
        x: &Tensor,
        dim: usize,
        out: &Tensor,
        pool: Pool,
    ) -> u32;
    pub fn symsum_matches_scatter(
        matches: *mut u8,
        values: &Tensor,
        x: &Tensor,
        dim: usize,
        pool: Pool,
    ) -> u32;
    pub fn symsum_any(x: &Tensor, dims: *const i64, count: usize, out: &Tensor, pool: Pool) -> u32;
    pub fn symsum_all(x: &Tensor, dims: *const i64, count: usize, out: &Tensor, pool: Pool) -> u32;
    pub fn symsum_argmax(
        x: &Tensor,
        dims: *const i64,
        count: usize,
        at: &Tensor,
        values: &Tensor,
        pool: Pool,
    ) -> u32;
    pub fn symsum_argmin(
        x: &Tensor,
        dims: *const i64,
        count: usize,
        at: &Tensor,
        values: &Tensor,
        pool: Pool,
    ) -> u32;
    pub fn symsum_min_max(
        x: &Tensor,
        dims: *const i64,
        count: usize,
        min: &Tensor,
        max: &Tensor,
        pool: Pool,
    ) -> u32;
    pub fn symsum_variance(
        x: &Tensor,
        dims: *const i64,
        count: usize,
        spread: Spread,
        out: &Tensor,
        mean: &Tensor,
        pool: Pool,
    ) -> u32;
    pub fn symsum_norm(
        x: &Tensor,
        dims: *const i64,
        count: usize,
        norm: u32,
        out: &Tensor,
        pool: Pool,
    ) -> u32;
    pub fn symsum_max_pool(
        x: &Tensor,
        window: Window,
        out: &Tensor,
        at: &Tensor,
        pool: Pool,
    ) -> u32;
    pub fn symsum_max_pool_backward(grad: &Tensor, at: &Tensor, grad_x: &Tensor, pool: Pool)
    -> u32;
    pub fn symsum_batch_norm(
        x: &Tensor,
        channels: *const [f64; 4],
        count: usize,
        out: &Tensor,
        pool: Pool,
    ) -> u32;
    pub fn symsum_batch_norm_backward(
        grad: &Tensor,
        x: &Tensor,
        channels: *const [f64; 4],
        count: usize,
        training: bool,
        sums: *mut [f64; 2],
        grad_x: &Tensor,
        pool: Pool,
    ) -> u32;
}
