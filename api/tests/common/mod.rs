//! The embedded lab that the socket tests run on.

use std::io::ErrorKind;
use std::sync::LazyLock;

use fastsock::{Config, Host, Stack};

pub(crate) const ANY_PORT: &str = "198.18.0.2:0";

pub(crate) static STACK: LazyLock<Stack> = LazyLock::new(|| {
    let config = std::env::var("FASTSOCK_TEST_ENGINE").map_or(Config::lab(), |engine| {
        let lab = include_str!("../../../stack/runtime/src/config/lab.toml");
        format!("tcp.engine = {engine:?}\n{lab}").parse().unwrap()
    });
    Stack::start(&config).unwrap()
});

pub(crate) fn hosts() -> [Host; 2] {
    ["a", "b"].map(|name| STACK.host(name).unwrap())
}

/// A message that is larger than all the queues on its path together.
pub(crate) fn long_message() -> Vec<u8> {
    let mut message = vec![0; 12 << 20];
    fastrand::Rng::with_seed(1).fill(&mut message);
    message
}

pub(crate) fn kind<T: std::fmt::Debug>(outcome: std::io::Result<T>) -> ErrorKind {
    outcome.unwrap_err().kind()
}
