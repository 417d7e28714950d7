//! The variables, read once: programs such as nginx clear their environment.

use std::ffi::{CStr, CString, OsStr};
use std::fmt::Display;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::sync::OnceLock;

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

pub struct Settings {
    pub is_strict: bool,
    /// Empty for the first.
    pub host: Vec<u8>,
    /// The path of this library.
    pub library: Vec<u8>,
    /// Ours, as `NAME=value`, for a program that inherits sockets.
    pub variables: Vec<CString>,
    warns: bool,
}

pub fn get() -> &'static Settings {
    static SETTINGS: OnceLock<Settings> = OnceLock::new();
    SETTINGS.get_or_init(|| {
        let value = |name| std::env::var_os(name).unwrap_or_default().into_vec();
        let variables = std::env::vars_os()
            .filter(|(name, _)| name.as_bytes().starts_with(b"FASTSOCK_"))
            .filter_map(|(name, value)| {
                CString::new([name, value].join(OsStr::new("=")).into_vec()).ok()
            });
        fastsock_session::runtime_dir::remember();
        Settings {
            is_strict: !matches!(&value("FASTSOCK_STRICT")[..], b"" | b"0"),
            host: value("FASTSOCK_HOST"),
            library: own_path().unwrap_or_default(),
            variables: variables.collect(),
            warns: start_log(&String::from_utf8_lossy(&value("FASTSOCK_LOG"))),
        }
    })
}

pub fn warn(message: impl Display) {
    if get().warns {
        say(message);
    }
}

/// One write, and no lock that a fork could leave taken.
fn say(message: impl Display) {
    let _ = StandardError::put(format!("fastsock: {message}\n").as_bytes());
}

struct StandardError;

impl StandardError {
    fn put(bytes: &[u8]) -> std::io::Result<usize> {
        Ok(rustix::io::write(crate::placeholder::borrow(libc::STDERR_FILENO), bytes)?)
    }
}

impl std::io::Write for StandardError {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        Self::put(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// Returns whether warnings are wanted.
fn start_log(filter: &str) -> bool {
    match filter.parse::<Targets>() {
        _ if filter.is_empty() => true,
        Ok(targets) => {
            let warns = targets.would_enable("fastsock", &Level::WARN);
            let lines = tracing_subscriber::fmt::layer().with_writer(|| StandardError);
            let subscriber = tracing_subscriber::registry().with(lines).with(targets);
            let _ = tracing::subscriber::set_global_default(subscriber);
            warns
        }
        Err(error) => {
            say(format_args!("FASTSOCK_LOG is ignored: {error}; try `debug` or `fastsock=debug`"));
            true
        }
    }
}

fn own_path() -> Option<Vec<u8>> {
    // SAFETY: all zeros is a valid `Dl_info`, whose name lives as long as the library.
    let path = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(own_path as *const _, &raw mut info) != 0)
            .then(|| CStr::from_ptr(info.dli_fname))
    };
    let path = std::path::absolute(OsStr::from_bytes(path?.to_bytes())).ok()?;
    Some(path.into_os_string().into_vec())
}
