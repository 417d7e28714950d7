//! A cause from iperf3's own Retr and Cwnd, for sides that have no daemon's counters.

use super::cause::Cause;
use crate::sample::Run;
use crate::sample::details::{self, CWND, RETRANSMITS};

/// A path with no fault loses about this many segments as slow start ends.
const USUAL_RETRANSMITS: f64 = 50.0;

/// Loss explains a lower rate only if it has shrunk the congestion window.
pub(super) fn find(label: &str, slow: &[Run], fast: &[Run]) -> Option<Cause> {
    let sides = [slow, fast].map(|runs| details::medians(runs.iter().map(|run| &run.details)));
    let both = |name: &str| Some([*sides[0].get(name)?, *sides[1].get(name)?]);
    let ([more, fewer], [smaller, larger]) =
        (both(RETRANSMITS)?, both(CWND)?.map(|it| it / 1024.0));
    (more > 2.0 * fewer + USUAL_RETRANSMITS && smaller < larger).then(|| Cause {
        kind: "loss".to_owned(),
        sentence: format!(
            "The {label} side loses packets: it sends {more:.0} segments again in a run (against \
             {fewer:.0}); the congestion window is down to {smaller:.0} KiB (against {larger:.0})."
        ),
    })
}
