//! How long a transfer of ten segments takes when its last ones are lost. Linux receives them all.

use fastsock_tests::number_after;

use crate::{Conditions, TcpStack, heading};

const SCRIPT: &str = concat!("python3 '", env!("CARGO_MANIFEST_DIR"), "/tcp/tail.py'");
/// The number of times to average. Each is either short or long, by whether the last ACK was
/// delayed, so a median would jump.
const TRIALS: usize = 30;

pub(crate) fn table() {
    heading(&["Round trip, ms", "Lost", "Linux", "default", "native", "smoltcp"]);
    for round_trip_ms in [0, 10] {
        let times = TcpStack::ALL.map(|it| means(it, round_trip_ms));
        for (row, lost) in ["The last segment", "The last 3", "All 10"].into_iter().enumerate() {
            let cells = times.map(|times| format!("{:.1}", times[row]));
            println!("| {round_trip_ms} | {lost} | {} |", cells.join(" | "));
        }
    }
}

/// The mean times in milliseconds, with 1, 3 and 10 segments lost.
fn means(tcp: TcpStack, round_trip_ms: u64) -> [f64; 3] {
    let path = tcp.path(Conditions::lossy(round_trip_ms, 0.0));
    let (sender, receiver) = (&tcp.ends(&path).client, &path.linux.server);
    let _server = receiver.serve(&format!("{SCRIPT} receive"), 7000);
    [1, 3, 10].map(|lost| {
        // The 41st byte after the start of the TCP header is payload, which the script marks.
        let rule = format!(
            "tcp dport 7000 ip length > 200 @th,320,8 0xff numgen inc mod 1000000 < {lost} drop"
        );
        let chain = format!("chain input {{ type filter hook input priority 0; {rule}; }}");
        receiver.write("rules", format!("flush ruleset\ntable ip tail {{\n{chain}\n}}"));
        let times = [(); TRIALS].map(|()| {
            receiver.run("nft -f rules");
            number_after(
                "took",
                &sender.run(&format!("{SCRIPT} send {} {lost}", path.linux.address)),
            )
        });
        times.iter().sum::<f64>() / TRIALS as f64
    })
}
