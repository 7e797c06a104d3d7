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

/// Always `None`, for the library's own threads.
type Pool<'a> = Option<&'a u8>;

pub type Reduction = unsafe extern "C" fn(&Tensor, *const i64, usize, &Tensor, Pool) -> u32;

pub const OK: u32 = 0;
pub const BAD_DIM: u32 = 1;
pub const BAD_ARGUMENT: u32 = 3;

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
}
