//! Scaled dot-product attention and its gradients, in memory that is linear in the length.
//!
//! ```text
//! for each item, head and query:
//!     scores[key] = scale * dot(query, keys[key]) + mask[query, key]
//!     out[query] = sum over keys of softmax(scores)[key] * values[key]
//! ```
//!
//! - A task takes up to 64 queries of one head, and passes over the keys a block at a time.
//! - Its scores are held transposed, with vectors across the queries. So the softmax never adds up the
//!   lanes of a vector, and the keys and values are left factors, which need no transposing.
//! - A NaN or an infinity in a masked value would reach other results than in the loop above. So each
//!   function returns whether its results were all finite, and those are right only if so.

mod backward;
mod forward;
mod head;
mod softmax;

pub use backward::{Saved, attend_backward};
pub use forward::attend;
pub use head::{Attention, WIDEST_HEAD};
