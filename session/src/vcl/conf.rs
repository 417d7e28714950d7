//! The parser of `vcl.conf`. As in VCL, no error in the file is fatal, but everything that is
//! skipped is reported.

use std::time::Duration;

use super::{MAX_WORKERS, VclConfig};

const KEYS: &[&str] = &[
    "app-socket-api",
    "max-workers",
    "namespace-id",
    "rx-fifo-size",
    "session-timeout",
    "tx-fifo-size",
    "use-mq-eventfd",
];
/// Keys without a value that VCL accepts and that have no effect in fastsock.
const IGNORED_FLAGS: &[&str] = &[
    "app-proxy-transport-tcp",
    "app-proxy-transport-udp",
    "app-scope-global",
    "app-scope-local",
    "app_original_dst",
    "huge_page",
    "multi-thread-workers",
];
/// Keys with a value that VCL accepts and that have no effect in fastsock.
const IGNORED_KEYS: &[&str] = &[
    "accept-timeout",
    "add-segment-size",
    "api-prefix",
    "api-socket-name",
    "app-timeout",
    "event-log-path",
    "event-log-size",
    "event-queue-size",
    "gid",
    "heapsize",
    "listen-queue-size",
    "namespace-secret",
    "preallocated-fifo-pairs",
    "segment-baseva",
    "segment-size",
    "tls-engine",
    "uid",
    "vpp-api-q-length",
];

const A_SIZE: &str = "a number of bytes, such as 4000000 or 4M";

/// Where the parser is, relative to the `vcl { }` block.
#[derive(Clone, Copy, PartialEq)]
enum Position {
    Before,
    AfterName,
    Inside,
    After,
}

impl VclConfig {
    pub(super) fn apply_file(&mut self, name: &str, bytes: &[u8]) {
        let text = String::from_utf8_lossy(bytes).replace("\r\n", "\n");
        let mut position = Position::Before;
        for (line, number) in text.trim_start_matches('\u{feff}').split(['\n', '\r']).zip(1..) {
            let spaced = line.replace('{', " { ").replace('}', " } ");
            let words: Vec<_> =
                spaced.split_whitespace().take_while(|word| !word.starts_with('#')).collect();
            for (index, group) in words.split(|&word| word == "}").enumerate() {
                if index > 0 && position == Position::Inside {
                    position = Position::After;
                }
                position = self.apply_words(position, group, &format!("{name}:{number}"));
            }
        }
        if matches!(position, Position::Before | Position::AfterName) {
            self.warnings
                .push(format!("{name} is ignored: its keys belong inside `vcl {{ }}`, in UTF-8"));
        }
    }

    fn apply_words(
        &mut self,
        mut position: Position,
        mut words: &[&str],
        origin: &str,
    ) -> Position {
        while let [word, rest @ ..] = words {
            words = rest;
            position = match (position, *word) {
                (Position::Inside, key) => {
                    let taken = self.apply_key(key, rest, origin).unwrap_or_else(|reason| {
                        self.warnings.push(format!("{origin}: {key:?} is ignored: {reason}"));
                        before_next_key(rest)
                    });
                    words = &rest[taken..];
                    Position::Inside
                }
                (Position::Before | Position::After, key) if KEYS.contains(&key) => {
                    let reason = "it belongs inside `vcl { }`";
                    self.warnings.push(format!("{origin}: {key:?} is ignored: {reason}"));
                    position
                }
                (_, "vcl") => Position::AfterName,
                (Position::AfterName, "{") => Position::Inside,
                (Position::AfterName, _) => Position::Before,
                _ => position,
            };
        }
        position
    }

    /// Returns how many of the line's following words belong to the key.
    fn apply_key(&mut self, key: &str, rest: &[&str], origin: &str) -> Result<usize, String> {
        let is_flag = key == "use-mq-eventfd" || IGNORED_FLAGS.contains(&key);
        let taken = usize::from(!is_flag);
        // Any word after the value must be another key. Otherwise the value is malformed, as in
        // `4 M` or `= 4`.
        let is_whole = rest.get(taken).is_none_or(|next| is_key(next));
        let value = rest.first().filter(|_| is_whole).map(|value| value.trim_matches(['"', '\'']));
        let needs = |what: &str| format!("it takes {what}");
        match key {
            _ if IGNORED_FLAGS.contains(&key) || IGNORED_KEYS.contains(&key) => {
                self.debug_notes.push(format!("{origin}: {key} has no meaning here"));
                return Ok(before_next_key(rest));
            }
            "use-mq-eventfd" if is_whole => self.use_mq_eventfd = true,
            "use-mq-eventfd" => return Err(needs("no value")),
            "namespace-id" => self.namespace_id = value.ok_or(needs("a host's name"))?.into(),
            "app-socket-api" => self.app_socket = value.ok_or(needs("a path"))?.into(),
            "rx-fifo-size" => self.rx_fifo_size = value.and_then(size).ok_or(needs(A_SIZE))?,
            "tx-fifo-size" => self.tx_fifo_size = value.and_then(size).ok_or(needs(A_SIZE))?,
            "max-workers" => {
                let count = value.and_then(|value| value.parse().ok()).filter(|&count| count > 0);
                self.max_workers = MAX_WORKERS.min(count.ok_or(needs("a number from 1 up"))?);
            }
            "session-timeout" => {
                self.session_timeout =
                    value.and_then(seconds).ok_or(needs("seconds, as in 2.5"))?;
            }
            _ => return Err("VCL has no such key".into()),
        }
        Ok(taken)
    }
}

fn is_key(word: &str) -> bool {
    [KEYS, IGNORED_FLAGS, IGNORED_KEYS].iter().any(|keys| keys.contains(&word))
}

/// The number of words before the next key. One line may hold several keys.
fn before_next_key(words: &[&str]) -> usize {
    words.iter().take_while(|word| !is_key(word)).count()
}

fn size(text: &str) -> Option<u32> {
    let text = text.to_ascii_lowercase();
    let bytes = match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok()?,
        None => {
            let unit = text.trim_start_matches(|c: char| c.is_ascii_digit());
            let shift = ["", "k", "m", "g"].iter().position(|&known| known == unit)? * 10;
            text.strip_suffix(unit)?.parse::<u64>().ok()?.saturating_mul(1 << shift)
        }
    };
    (bytes > 0).then(|| bytes.try_into().unwrap_or(u32::MAX))
}

fn seconds(text: &str) -> Option<Duration> {
    Duration::try_from_secs_f64(text.parse().ok()?).ok().filter(|span| !span.is_zero())
}
