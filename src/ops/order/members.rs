//! Which elements are in a set.
//!
//! ```text
//! for each element of x:
//!     out = any(element == member for member in members) != invert
//! ```
//!
//! The members' keys go into a table of bits if they lie close together, and otherwise into a hash
//! set.

use hashbrown::HashSet;

use super::Keys;
use super::keys::KeyRange;
use symsum_base::driver::{Bands, Room, Span, SpanMut, Stage, Walk};
use symsum_base::runtime::context::Context;
use symsum_base::runtime::cost::Cost;
use symsum_base::runtime::scratch::filled_buffer;
use symsum_base::tensor::dtype::DType;
use symsum_base::tensor::error::{Error, Result, ensure};
use symsum_base::tensor::layout::Dims;
use symsum_base::tensor::view::{View, ViewMut};

/// Elements that a task looks up.
const BAND: usize = 4096;

enum Set {
    /// A bit for each key from `low` on. The last word has none set, and keys that are out of range
    /// are looked up there, so that the loop needs no branch.
    Bits {
        low: i64,
        words: Vec<u64>,
    },
    Hashed(HashSet<i64>),
}

impl Set {
    /// NaN equals nothing, so it is left out. A table of bits is used if it takes no more than a
    /// byte for each of the `lookups` and eight for each member.
    fn new(keys: Keys, lookups: usize) -> Result<Self> {
        let KeyRange { low, distance } = keys.range();
        let nan = keys.nan();
        let purpose = || "hold a set".into();
        let mut set = if distance / 8 <= (lookups + 8 * keys.len()) as u64 {
            Self::Bits { low, words: filled_buffer(distance as usize / 64 + 2, 0, purpose)? }
        } else {
            let mut set = HashSet::new();
            set.try_reserve(keys.len()).map_err(|_| Error::OutOfMemory(purpose()))?;
            Self::Hashed(set)
        };
        keys.chunks(|_, chunk: &[i64]| {
            for &key in chunk.iter().filter(|&&key| Some(key) != nan) {
                match &mut set {
                    Self::Bits { words, .. } => {
                        let bit = key.abs_diff(low).min(distance) as usize;
                        words[bit / 64] |= 1 << (bit % 64);
                    }
                    Self::Hashed(set) => _ = set.insert(key),
                }
            }
        });
        Ok(set)
    }

    fn look_up(&self, keys: &[i64], invert: bool, out: SpanMut<u8>) {
        match self {
            Self::Bits { low, words } => out.set_each(1, Span::of(keys), |key| {
                let bit = key.wrapping_sub(*low) as usize;
                (words[(bit / 64).min(words.len() - 1)] >> (bit % 64)) as u8 & 1 ^ u8::from(invert)
            }),
            Self::Hashed(set) => {
                out.set_each(1, Span::of(keys), |key| u8::from(set.contains(&key) != invert))
            }
        }
    }
}

/// Whether each element of `x` equals one of the contiguous `members`; or with `invert`, none.
pub fn is_in(
    context: &Context,
    x: &View,
    members: &View,
    invert: bool,
    out: &mut ViewMut,
) -> Result<()> {
    x.expect_kind("x", x.dtype() != DType::Bool, "a number")?;
    members.expect_dtype("members", x.dtype())?;
    out.as_view().expect_dtype("out", DType::Bool)?;
    out.as_view().expect_shape("out", x.sizes())?;
    ensure!(
        !x.is_empty() && !members.is_empty() && members.is_contiguous(),
        "x is empty, or the members are empty or not contiguous"
    );
    let set = Set::new(Keys::of(members, context.simd), x.len())?;
    let order: Dims = (0..x.sizes().len()).collect();
    let walk = Walk::new(x.sizes(), &order, &[x]);
    let bands =
        Bands { order: &order, period: x.len(), len: BAND, cost: Cost::of_bytes(16 * BAND) };
    bands.fill(context, &[&mut out.bools_as_bytes()], &|stage: &mut Stage, range, to| {
        let keys = Keys {
            span: walk.read(0, Room::of(range.len()), range, stage),
            ..Keys::of(x, context.simd)
        };
        keys.chunks(|start, chunk| set.look_up(chunk, invert, to[0].skip(start)));
    });
    Ok(())
}
