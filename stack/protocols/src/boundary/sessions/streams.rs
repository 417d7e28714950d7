//! Implementations of [`Stream`] that delegate to another stream.

use super::{Queue, Stream, Sum, Summing, WriteMarks};

/// A stream of either of two types, for a session layer that has two kinds of session.
pub enum OneOf<A, B> {
    First(A),
    Second(B),
}

/// Implements `Stream` for `OneOf` and `Option` from one list of methods. Each method's body is
/// what `None` does.
macro_rules! delegate {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)? $absent:block)*) => {
        impl<A: Stream, B: Stream> Stream for OneOf<A, B> {
            $(#[inline(always)]
            fn $name(&mut self, $($argument: $type),*) $(-> $result)? {
                match self {
                    Self::First(stream) => stream.$name($($argument),*),
                    Self::Second(stream) => stream.$name($($argument),*),
                }
            })*
        }

        /// `None` is a socket whose session has closed it: it has nothing to send and no room to
        /// receive.
        impl<S: Stream> Stream for Option<S> {
            $(#[inline(always)]
            fn $name(&mut self, $($argument: $type),*) $(-> $result)? {
                match self {
                    Some(stream) => stream.$name($($argument),*),
                    None => $absent,
                }
            })*
        }
    };
}

delegate! {
    fn queued() -> usize { 0 }
    fn peek(offset: usize, into: &mut [u8]) { into.fill(0) }
    fn peek_summing(offset: usize, into: &mut [u8]) -> Sum {
        into.fill(0);
        Sum::default()
    }
    fn peek_all(offset: usize, parts: &mut [Summing<&mut [u8]>]) {
        parts.iter_mut().for_each(|part| part.rest.fill(0))
    }
    fn consume(count: usize) {}
    fn write_marks(offset: usize) -> WriteMarks { WriteMarks::default() }
    fn deliver(bytes: &[u8]) -> usize { 0 }
    fn write_ahead(offset: usize, bytes: &[u8]) -> Option<Sum> { None }
    fn write_all_ahead(offset: usize, parts: &mut [Summing<&[u8]>]) -> Option<()> { None }
    fn publish(count: usize, keeps_rest: bool) {}
    fn unread() -> usize { 0 }
    fn await_reader(unread: usize) {}
    fn capacity(queue: Queue) -> usize { 0 }
    fn grow(queue: Queue, capacity: usize) {}
    fn is_send_memory_scarce() -> bool { false }
}
