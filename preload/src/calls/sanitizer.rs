//! Loading ahead of AddressSanitizer's runtime.

use crate::abi::real::CStrPtr;

/// The runtime refuses to start unless it is the first library, so that it gets `malloc`. The shim does
/// not define `malloc`, and passes the calls that both intercept on to the runtime.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> CStrPtr {
    c"verify_asan_link_order=0".as_ptr()
}
