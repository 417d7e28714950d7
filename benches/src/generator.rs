//! The traffic generator beside testpmd's `txonly`.

use crate::row;
use crate::sides::{RunPlan, temporary_toml};

const TRANSMIT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/transmit");

pub(crate) fn table(plan: RunPlan) -> String {
    let [theirs, ours] =
        ["testpmd", "fastsock"].map(|it| temporary_toml(&format!("client = 'env SENDER={it}'")));
    let jobs = [("A fixed frame, Mpps", ""), ("A varying source address, Mpps", "varying")];
    let rows = jobs.map(|(title, argument)| {
        let options = ["--slices", "--command", &format!("'{TRANSMIT}' {argument}")];
        row::beside_peer(title, &plan.compare([theirs.path(), ours.path()], &options, &[]), 1e6)
    });
    row::table(&row::columns("testpmd"), rows)
}
