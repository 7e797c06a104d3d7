//! The entries that only the C++ layer calls. They may change with any commit.
//! `cpp/support/private.h` is generated from this module by `make header`.

mod memory;
mod overrides;
