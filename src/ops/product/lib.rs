//! Matrix products. The core has five layers, and each uses only those before it:
//!
//! 1. [`Strided`] is a view of a matrix, or of a few more axes.
//! 2. [`copy`] packs one view into another, converting 16-bit floats on the way.
//! 3. The microkernel keeps a tile of sums in registers.
//! 4. [`Block`] is the product of two blocks that fit the cache, on one thread. Convolution and
//!    attention are built on it.
//! 5. [`product`] cuts whole matrices into blocks, and shares them among threads.
//!
//! Two kinds of product are bound by memory, and have loops of their own: [`thin_product`] and
//! [`small_products`].

mod ahead;
mod block;
mod driver;
mod microkernel;
mod pack;
mod parts;
mod plan;
mod small;
mod strided;
mod thin;

pub use ahead::{Ahead, Region};
pub use block::{Block, Factor, STRIP, Starts, add_scaled, lanes, panel_width, panels, rows_ahead};
pub use driver::{Addend, product};
pub use microkernel::MR;
pub use pack::{are_finite, copy};
pub use parts::{Parts, sum_of_parts};
pub use small::{SMALL, small_products};
pub use strided::{Buffer, Input, Output, Strided, chunks, even_share};
pub use thin::{THIN, long_axis, thin_product};
