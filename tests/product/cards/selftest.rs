//! `fastsock selftest` on each model, which does every offload and RSS.

use super::rig::{Rig, pair};
use crate::selftest::with_verdict;

#[test]
fn every_model_passes_but_for_what_it_lacks() {
    for model in ["ixgbe", "ixgbevf", "i40e", "iavf", "ice", "mlx5", "ena"] {
        let rig = Rig::new(model, "");
        rig.shell.write("cards.toml", pair("mtu = 9000"));
        let selftest = "fastsock selftest cards.toml -t 10ms --timeout 120 --json";
        let report = rig.shell.with(&rig.wrapper).run(selftest);
        let report = serde_json::from_str(&report).unwrap();
        let (skipped, warnings): (&[&str], &[&str]) = match model {
            "ixgbevf" => (&[], &["rss-ipv4", "rss-ipv6"]),
            "ena" => (&["tx-checksum-ipv6", "tso-ipv4", "tso-ipv6"], &[]),
            _ => (&[], &[]),
        };
        assert_eq!(with_verdict(&report, "skipped"), skipped, "{model}: {report:#}");
        assert_eq!(with_verdict(&report, "warning"), warnings, "{model}: {report:#}");
    }
}
