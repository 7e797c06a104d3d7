//! Matrix products that are bound by memory. Those that are bound by arithmetic are torch's.

mod microkernels;
mod small;
mod thin;

pub use small::SMALL;
pub use small::small_products;
pub use thin::{Addend, thin_product};
pub use thin::{THIN, long_axis};
