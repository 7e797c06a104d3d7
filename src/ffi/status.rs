//! Errors and panics, as a status and a message.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::{Error, Result};
use symsum_base::runtime::interrupt::Interrupted;
use symsum_base::runtime::scratch::NoMemory;

/// How a call ended. One that failed for its arguments wrote nothing. After `INTERNAL`,
/// `INTERRUPTED` or `OUT_OF_MEMORY`, its outputs may be partly written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum SymsumStatus {
    /// Success.
    Ok = 0,
    /// A dim is out of range.
    BadDim = 1,
    /// An element type does not suit the operator.
    BadDtype = 2,
    /// Any other bad argument.
    BadArgument = 3,
    /// A fault in this library.
    Internal = 4,
    /// The function given to `symsum_set_interrupt` stopped it.
    Interrupted = 5,
    /// There is no memory for a buffer that grows with the input.
    OutOfMemory = 6,
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// Why this thread's last failed call failed. The text lasts until its next failure.
#[unsafe(no_mangle)]
pub extern "C" fn symsum_last_error() -> *const c_char {
    LAST_ERROR.try_with(|message| message.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// Runs the body of an entry point, so that nothing unwinds into C.
pub(crate) fn guard(body: impl FnOnce() -> Result<()>) -> SymsumStatus {
    let (status, message) = match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => return SymsumStatus::Ok,
        Ok(Err(error @ Error::Dim { .. })) => (SymsumStatus::BadDim, error.to_string()),
        Ok(Err(error @ Error::DType { .. })) => (SymsumStatus::BadDtype, error.to_string()),
        Ok(Err(error @ Error::OutOfMemory(_))) => (SymsumStatus::OutOfMemory, error.to_string()),
        Ok(Err(error)) => (SymsumStatus::BadArgument, error.to_string()),
        Err(panic) if panic.is::<Interrupted>() => {
            (SymsumStatus::Interrupted, "interrupted".into())
        }
        Err(panic) if panic.is::<NoMemory>() => {
            let bytes = panic.downcast_ref().map_or(0, |&NoMemory(bytes)| bytes);
            (SymsumStatus::OutOfMemory, format!("not enough memory for a buffer of {bytes} bytes"))
        }
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("panic");
            (SymsumStatus::Internal, format!("internal error: {text}"))
        }
    };
    // This fails only while the thread is exiting, when nobody is left to read the message.
    let _ = LAST_ERROR.try_with(|last| last.replace(CString::new(message).unwrap_or_default()));
    status
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_status() {
        assert_eq!(guard(|| panic!("oops")), SymsumStatus::Internal);
        // SAFETY: the message is a C string that lasts until the next failure.
        let message = unsafe { std::ffi::CStr::from_ptr(symsum_last_error()) };
        assert_eq!(message, c"internal error: oops");
    }
}
