//! Exit statuses, and exiting on a panic.

/// A check was made, and failed.
pub(crate) const FAILED: u8 = 1;
pub(crate) const COULD_NOT_RUN: u8 = 2;

/// Makes a panic in any thread end the process. A daemon that lived on without one of its threads
/// would leave programs waiting for ever.
pub(crate) fn exit_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        signal_hook::low_level::exit(COULD_NOT_RUN.into());
    }));
}
