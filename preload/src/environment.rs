//! Keeping the shim loaded in a program that inherits sockets, or may be passed some.

use std::ffi::{CStr, CString};
use std::ptr;

use crate::abi::real::{CStrArray, CStrPtr};
use crate::settings;

/// An environment with the shim and its variables, so that a new program can use the sockets that
/// it inherits.
pub(crate) struct Environment {
    pointers: Vec<CStrPtr>,
    _preload: CString,
}

impl Environment {
    /// Adds what `given` lacks. Returns `None` if it already preloads the shim.
    pub(crate) unsafe fn extend_from(given: CStrArray) -> Option<Self> {
        const PRELOAD: &[u8] = b"LD_PRELOAD=";
        let settings = settings::get();
        let entries =
            (0..).map_while(|index| given.as_ref().and_then(|_| (*given.add(index)).as_ref()));
        let mut entries: Vec<&CStr> = entries.map(|entry| CStr::from_ptr(entry)).collect();
        let others = entries.iter().find_map(|entry| entry.to_bytes().strip_prefix(PRELOAD));
        let file_name =
            |path: &'_ [u8]| path.rsplit(|&byte| byte == b'/').next().map(<[u8]>::to_vec);
        let mut loaded = others.unwrap_or_default().split(|byte| b": ".contains(byte));
        if loaded.any(|path| file_name(path) == file_name(&settings.library)) {
            return None;
        }
        let rest = others.map(|others| [b":", others].concat()).unwrap_or_default();
        let preload = CString::new([PRELOAD, &settings.library, &rest].concat()).ok()?;
        entries.retain(|entry| !entry.to_bytes().starts_with(PRELOAD));
        let name =
            |entry: &CStr| entry.to_bytes().split(|&byte| byte == b'=').next().map(<[u8]>::to_vec);
        for variable in &settings.variables {
            if entries.iter().all(|entry| name(entry) != name(variable)) {
                entries.push(variable);
            }
        }
        let pointers =
            entries.iter().map(|entry| entry.as_ptr()).chain([preload.as_ptr(), ptr::null()]);
        Some(Self { pointers: pointers.collect(), _preload: preload })
    }

    pub(crate) fn as_ptr(&self) -> CStrArray {
        self.pointers.as_ptr()
    }
}
