//! The names of protocols and results.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_int, c_uint};
use std::sync::LazyLock;

use zerocopy::try_transmute;

use crate::abi::vppcom_error_t;

const UNKNOWN: &CStr = c"UNKNOWN";
/// In the order of `vppcom_proto_t`.
const PROTOCOLS: [&CStr; 8] = [c"TCP", c"UDP", UNKNOWN, c"TLS", c"QUIC", c"DTLS", c"SRTP", c"HTTP"];

pub(super) fn protocol_name(protocol: u32) -> &'static CStr {
    PROTOCOLS.get(protocol as usize).unwrap_or(&UNKNOWN)
}

/// Stores the `vppcom_proto_t` that has this name. Returns 1, and not an errno, if none has.
#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn vppcom_unformat_proto(
    protocol: *mut u8,
    name: *mut c_char,
) -> c_int {
    if protocol.is_null() || name.is_null() {
        return 1;
    }
    let name = CStr::from_ptr(name).to_bytes();
    let is_it = |&known: &&CStr| known != UNKNOWN && known.to_bytes().eq_ignore_ascii_case(name);
    PROTOCOLS.iter().position(is_it).map(|number| *protocol = number as u8).is_none().into()
}

/// The name of a `vppcom_proto_t`, in capitals.
#[unsafe(no_mangle)]
pub(super) extern "C-unwind" fn vppcom_proto_str(protocol: c_uint) -> *const c_char {
    protocol_name(protocol).as_ptr()
}

/// The name of a `vppcom_error_t`.
#[unsafe(no_mangle)]
pub(super) extern "C-unwind" fn vppcom_retval_str(result: c_int) -> *const c_char {
    static NAMES: LazyLock<BTreeMap<c_int, CString>> = LazyLock::new(|| {
        let name = |code: c_int| {
            let error: vppcom_error_t = try_transmute!(code).ok()?;
            Some((code, CString::new(format!("{error:?}")).ok()?))
        };
        (-libc::EHWPOISON..=0).filter_map(name).collect()
    });
    NAMES.get(&result).map_or(c"UNKNOWN_STATE", CString::as_c_str).as_ptr()
}
