//! Starting the EAL, which takes a process of its own.

use fastsock_dpdk::Eal;

#[test]
fn a_start_that_is_refused_before_dpdk_runs_can_be_tried_again() {
    let absent = ["ffff:ff:1f.7".parse().unwrap()];
    let refusal = || Eal::start(0, &absent).unwrap_err().to_string();
    for _ in 0..2 {
        assert!(refusal().contains("ffff:ff:1f.7"));
    }
    Eal::start(0, &[]).unwrap();
    assert!(refusal().contains("already been started"));
}
