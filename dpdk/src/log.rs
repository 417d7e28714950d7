//! DPDK's log. It goes to tracing at debug level, and what looks like a cause is kept.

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
/// memif says this at every start, since we run without secondary processes.
const HARMLESS: &str = "mp action callback";

/// Later complaints tend to be the callers' echoes of the first.
static FIRST_COMPLAINT: Mutex<Option<String>> = Mutex::new(None);

/// # Safety
/// `text` points to `length` bytes.
pub(crate) unsafe extern "C" fn sink(text: *const c_char, length: usize) {
    // SAFETY: the only caller is the glue's log stream, which passes bytes that stdio is flushing.
    let bytes = unsafe { std::slice::from_raw_parts(text.cast(), length) };
    for line in String::from_utf8_lossy(bytes).lines().map(str::trim) {
        tracing::debug!(target: "dpdk", "{line}");
        let lower = line.to_lowercase();
        if FAILURE_WORDS.iter().any(|word| lower.contains(word)) && !lower.contains(HARMLESS) {
            FIRST_COMPLAINT.lock().get_or_insert_with(|| without_origin(line).to_owned());
        }
    }
}

/// Starts a new step, so that harmless complaints from earlier ones are not blamed for it.
pub(crate) fn forget() {
    FIRST_COMPLAINT.lock().take();
}

/// DPDK's first complaint in this step, or else the meaning of `errno`.
pub(crate) fn complaint(errno: i32) -> String {
    let logged = FIRST_COMPLAINT.lock().take();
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
