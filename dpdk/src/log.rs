//! DPDK's log. It goes to `tracing` at debug level, and the first line that looks like an error is
//! kept for error messages.

#![allow(unsafe_code)]

use std::ffi::c_char;

use parking_lot::Mutex;

const FAILURE_WORDS: [&str; 9] = [
    "fail",
    "cannot",
    "unable",
    "invalid",
    "error",
    "not found",
    "not fit",
    "could not",
    "couldn't",
];
/// memif logs this error at every start, because we run without secondary processes.
const HARMLESS: &str = "mp action callback";

/// Only the first error is kept, since later ones tend to be its callers repeating it.
static FIRST_ERROR: Mutex<Option<String>> = Mutex::new(None);

/// # Safety
/// `text` points to `length` bytes.
pub(crate) unsafe extern "C" fn sink(text: *const c_char, length: usize) {
    // SAFETY: the only caller is the glue's log stream, which passes bytes that stdio is flushing.
    let bytes = unsafe { std::slice::from_raw_parts(text.cast(), length) };
    for line in String::from_utf8_lossy(bytes).lines().map(str::trim) {
        tracing::debug!(target: "dpdk", "{line}");
        let lower = line.to_lowercase();
        if FAILURE_WORDS.iter().any(|word| lower.contains(word)) && !lower.contains(HARMLESS) {
            FIRST_ERROR.lock().get_or_insert_with(|| without_origin(line).to_owned());
        }
    }
}

/// Call this before each set-up step, so that harmless errors from earlier steps are not blamed for
/// its failure.
pub(crate) fn clear_error() {
    FIRST_ERROR.lock().take();
}

/// Takes the first error that DPDK logged in this step, or else describes `errno`.
pub(crate) fn first_error(errno: i32) -> String {
    let logged = FIRST_ERROR.lock().take();
    logged.unwrap_or_else(|| std::io::Error::from_raw_os_error(errno).kind().to_string())
}

/// Drops a leading `EAL: ` or `function_name(): `.
fn without_origin(line: &str) -> &str {
    let text = match line.split_once(": ") {
        Some((origin, text)) if !origin.contains(' ') => text,
        _ => line,
    };
    text.trim_end_matches(['.', '!'])
}
