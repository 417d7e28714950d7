//! DPDK's log. It goes to `tracing` at debug level, and the lines that look like errors are kept
//! for error messages.

#![allow(unsafe_code)]

use std::collections::{BTreeMap, VecDeque};
use std::ffi::c_char;

use parking_lot::Mutex;

const FAILURE_WORDS: [&str; 10] = [
    "fail",
    "cannot",
    "unable",
    "invalid",
    "error",
    "not found",
    "not fit",
    "not initializing",
    "could not",
    "couldn't",
];
/// memif logs this error at every start, because we run without secondary processes.
const HARMLESS: &str = "mp action callback";

/// The errors that are quoted for a card. A driver's first is often a detail, such as a file that
/// it could not open, and the next says what the file was for.
const QUOTED_PROBE_ERRORS: usize = 4;

static ERRORS: Mutex<Errors> = Mutex::new(Errors::new());

struct Errors {
    /// The first of this step. Later ones tend to be its callers repeating it.
    first: Option<String>,
    /// The last few since the EAL gave up on a card.
    recent: VecDeque<String>,
    /// Why each card failed. The EAL probes them all as it starts, long before any is opened.
    by_card: BTreeMap<String, String>,
}

impl Errors {
    const fn new() -> Self {
        Self { first: None, recent: VecDeque::new(), by_card: BTreeMap::new() }
    }

    fn note(&mut self, line: &str) {
        let (text, lower) = (without_origin(line), line.to_lowercase());
        let failed_card = text
            .strip_prefix("Requested device ")
            .and_then(|it| it.strip_suffix(" cannot be used"));
        if let Some(card) = failed_card {
            let mut reasons = Vec::from(std::mem::take(&mut self.recent));
            if reasons.is_empty() {
                reasons.push("its driver gave no reason".to_owned());
            }
            self.by_card.insert(card.to_owned(), reasons.join("; "));
        } else if FAILURE_WORDS.iter().any(|it| lower.contains(it)) && !lower.contains(HARMLESS) {
            self.first.get_or_insert_with(|| text.to_owned());
            if self.recent.len() == QUOTED_PROBE_ERRORS {
                self.recent.pop_front();
            }
            self.recent.push_back(text.to_owned());
        }
    }
}

/// # Safety
/// `text` points to `length` bytes.
pub(crate) unsafe extern "C" fn sink(text: *const c_char, length: usize) {
    // SAFETY: the only caller is the glue's log stream, which passes bytes that stdio is flushing.
    let bytes = unsafe { std::slice::from_raw_parts(text.cast(), length) };
    for line in String::from_utf8_lossy(bytes).lines().map(str::trim) {
        tracing::debug!(target: "dpdk", "{line}");
        ERRORS.lock().note(line);
    }
}

/// Call this before each set-up step, so that harmless errors from earlier steps are not blamed for
/// its failure.
pub(crate) fn clear_error() {
    ERRORS.lock().first = None;
}

/// Takes the first error that DPDK logged in this step, or else describes `errno`.
pub(crate) fn first_error(errno: i32) -> String {
    let logged = ERRORS.lock().first.take();
    logged.unwrap_or_else(|| {
        let text = std::io::Error::from_raw_os_error(errno).to_string().to_lowercase();
        text.split(" (os error").next().unwrap_or_default().to_owned()
    })
}

/// The last errors that DPDK logged. The EAL goes on after many, so its first may be harmless.
pub(crate) fn last_errors() -> Option<String> {
    Some(Vec::from(ERRORS.lock().recent.clone()).join("; ")).filter(|it| !it.is_empty())
}

/// What the driver said, if the EAL could not probe this card.
pub(crate) fn probe_errors(card: &str) -> Option<String> {
    ERRORS.lock().by_card.get(card).cloned()
}

/// Drops a leading `EAL: ` or `function_name(): `.
fn without_origin(line: &str) -> &str {
    let text = match line.split_once(": ") {
        Some((origin, text)) if !origin.contains(' ') => text,
        _ => line,
    };
    text.trim_end_matches(['.', '!'])
}
