//! What smoltcp is shown of a segment that the ledger has admitted, and what the peer is shown of
//! smoltcp's window.
//!
//! The numbers name the faults in smoltcp 0.14 that `docs/tcp.md` lists. The ledger's own checks
//! guard against (1) and most of (5).

use super::SmolEngine;
use crate::tcp::ledger::Admitted;
use crate::tcp::segment::{ACK, FIN, Header};

impl SmolEngine {
    /// `None` if there is nothing in the segment for smoltcp.
    #[inline]
    pub(super) fn censor(
        &self,
        header: &Header,
        length: usize,
        admitted: &Admitted,
    ) -> Option<Header> {
        let (ledger, &Admitted { advance, window_moved, ref payload, fin, .. }) =
            (&self.ledger, admitted);
        // smoltcp would drop the data of a segment whose ACK was overtaken.
        let ack = if advance < 0 { ledger.unacknowledged } else { header.ack };
        let buffered = self.fed.past(ack);
        // (2) A duplicate ACK starts a retransmission only if there is data to retransmit.
        let only_fin_is_out = buffered == 0 && ledger.sent != ack;
        let is_duplicate = header.span(length) == 0 && advance == 0 && buffered > 0;
        let has_news = advance > 0 || is_duplicate || (window_moved && !only_fin_is_out);
        // (3) smoltcp is given no more than the peer's window, and so need never see it close.
        let shown = ledger.send_edge.past(ack).max(buffered).max(1);
        let shown = shown.div_ceil(1 << ledger.send_scale).min(u16::MAX.into()) as u16;
        let seq = if payload.is_empty() { ledger.receive_next } else { header.seq + payload.start };
        let flags = if fin { ACK | FIN } else { ACK };
        let mut header = Header::new(flags, self.shortcut.inward(seq), ack, shown);
        header.ack.0 = ack.0.wrapping_sub(self.shift);
        (has_news || fin || !payload.is_empty()).then_some(header)
    }

    /// The window to put on the wire when smoltcp offers `units`.
    ///
    /// Rounding to the scale makes smoltcp's edge waver by less than a unit, and it drops what is
    /// beyond the edge of the moment. Promising a unit less keeps every promise (RFC 7323 §2.4).
    pub(super) fn promised_window(&self, units: u16) -> u16 {
        units.saturating_sub((self.ledger.receive_scale > 0).into())
    }
}
