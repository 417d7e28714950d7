//! `fastsock gen` on the test cards.

use super::rig::{Rig, pair, routed};

/// The manual's example, in which the source and the destination rise together. The frames fit in
/// one ring, so none is lost however slow the machine is.
const EXAMPLE: &str =
    "--src-ip 198.19.0.0/17 --dst-ip 198.19.128.0/17 --count 800 --rate 20kpps --wait 10s";

#[test]
fn the_manuals_flows_spread_over_the_queues_of_every_model() {
    for model in ["ixgbe", "ixgbevf", "i40e", "iavf", "ice", "mlx5", "ena"] {
        let rig = Rig::new(model, "");
        let result = rig.generate(&routed("queues = 2"), EXAMPLE);
        assert_eq!(result["trial"]["total"]["received"], 800, "{model}");
        // These are the router's first port, and the generator's second.
        for (card, queue) in [(1, 0), (1, 1), (3, 0), (3, 1)] {
            let count = rig.facts(card, &format!("queue {queue} received")).concat();
            assert!(
                count.parse::<u32>().unwrap() > 300,
                "{model}: {count} on queue {queue} of {card}"
            );
        }
        assert_eq!(rig.facts(0, "transmits with"), ["no offloads"], "{model}");
        assert_eq!(rig.facts(0, "frees fast").is_empty(), model.starts_with("ixgbe"), "{model}");
        let changes: &[_] = if model == "mlx5" { &["off", "on"] } else { &[] };
        assert_eq!(rig.facts(0, "flow control is"), changes, "{model}");
    }
}

/// The receiving card holds its frames back until its ring has overflowed.
#[test]
fn the_generators_own_drops_are_not_laid_to_the_device() {
    for model in ["ixgbe", "ixgbevf", "ena"] {
        let rig = Rig::new(model, "CARD_STALL=100");
        let trial = &rig.generate(&pair("queues = 2"), "--count 1500 --rate 50kpps")["trial"];
        assert!(trial["total"]["lost"].as_u64().unwrap() >= 100, "{model}: {trial}");
        assert_eq!(trial["receiver_missed"], trial["total"]["lost"], "{model}");
    }
}
