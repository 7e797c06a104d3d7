//! The driver: all that stands between strided tensors and a kernel, and all the pointers.
//!
//! A kernel sees only [`Tile`]s. A [`Walk`] hands them out for any number of operands, by way of a
//! [`Stage`] where they are not contiguous. [`map`], [`reduce`], [`Bands`] and [`each_line`] are
//! whole traversals, to which an operator adds only its arithmetic.

mod bands;
mod copy;
mod flat;
mod lines;
pub(crate) mod map;
pub(crate) mod reduce;
mod shared;
mod stage;
#[cfg(test)]
#[path = "../../tests/driver/mod.rs"]
mod tests;
mod tile;
mod transpose;
mod walk;

pub(crate) use bands::Bands;
pub(crate) use copy::{Grid, copy_grid};
pub(crate) use lines::each_line;
pub(crate) use shared::{Shared, Shares, TASKS};
pub(crate) use stage::{Stage, Target};
pub(crate) use tile::{Rows, Tile, TileMut};
pub(crate) use transpose::transpose;
pub(crate) use walk::Walk;
