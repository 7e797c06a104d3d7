//! Moving the elements of a tensor that a mask or a list of numbers selects.
//!
//! [`transfer`] plans by a mask's [`Matches`](crate::Matches) and [`take`] by numbers. Both end in
//! the loops of [`moves`]. [`scatter`] goes the other way, and combines rows that meet.

mod moves;
mod scatter;
mod take;
mod transfer;

pub use scatter::{Combine, scatter};
pub use take::{check_rows, take_checked};
pub use take::{take, take_elements};
pub use transfer::masked_fill;
