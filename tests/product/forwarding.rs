//! The daemon as the router between two Linux hosts.

use fastsock_tests::{Nginx, Router};
use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

use crate::{MIB, random_file};

/// The first two CPUs that this process may use.
pub(crate) fn two_lcores() -> String {
    let allowed = sched_getaffinity(Pid::this()).unwrap();
    let cpus: Vec<_> = (0..CpuSet::count()).filter(|cpu| allowed.is_set(*cpu).unwrap()).collect();
    format!("lcores = {:?}", cpus.get(..2).expect("these tests need two CPUs"))
}

fn pings_and_traces(router: &Router) {
    for (far, own) in Router::FAR.into_iter().zip(Router::OWN) {
        let replies = router.near.run(&format!("ping -c 3 -i 0.01 -w 30 {far}"));
        assert!(replies.contains("ttl=63"), "{replies}");
        let trace = router.near.run(&format!("traceroute -n -q 1 -N 1 -w 30 {far}"));
        let hops: Vec<_> =
            trace.lines().skip(1).flat_map(|it| it.split_whitespace().nth(1)).collect();
        assert_eq!(hops, [own, far], "{trace}");
    }
}

fn finds_the_path_mtu(router: &Router) {
    // Without Don't Fragment, and before the sender knows better, the router must cut it.
    router.near.run(&format!("ping -c 1 -w 30 -M dont -s 4000 {}", Router::FAR[0]));
    assert_eq!(router.counter("forward_too_big"), 0);
    for far in Router::FAR {
        let trace = router.near.run(&format!("tracepath -n {far}"));
        assert!(trace.contains(&format!("Resume: pmtu {} hops 2", Router::FAR_MTU)), "{trace}");
    }
}

fn runs_iperf3_beside_nginx(router: &Router) {
    const BYTES: u64 = 32 * MIB;
    random_file(&router.own, "page", MIB);
    let nginx = Nginx::start(&router.own, "nginx", 1, "server { listen 80; listen [::]:80; }");
    let runs = [(Router::FAR[0], "198.18.1.1", ""), (Router::FAR[1], "[fd00:18:2::1]", "-R")];
    for (far, own, direction) in runs {
        let server = router.far.serve("iperf3 --server --one-off", 5201);
        let client = router.near.start(&format!("iperf3 -c {far} -P 4 -n {BYTES} {direction}"));
        router.near.run(&format!("curl --fail --silent --output copy http://{own}/page"));
        router.near.run("cmp page copy");
        client.finish();
        server.finish();
    }
    assert!(router.daemon.total("interface", "tx_bytes") > BYTES);
    assert_eq!(nginx.complaints(), [""; 0]);
}

fn routes_and_serves(router: &Router) {
    pings_and_traces(router);
    finds_the_path_mtu(router);
    runs_iperf3_beside_nginx(router);
}

#[test]
fn one_lcore_routes_and_serves() {
    routes_and_serves(&Router::new("", ""));
}

/// The kernel spreads flows, ARP and the router's own traffic over both lcores.
#[test]
fn two_lcores_with_a_queue_on_each_port_route_and_serve() {
    let router = Router::new(&two_lcores(), "");
    assert_eq!(router.daemon.total("interface", "queues"), 4);
    routes_and_serves(&router);
}

/// Every packet, and the far host's answer to ARP, must cross to the other lcore.
#[test]
fn two_lcores_with_a_port_each_route_and_serve() {
    let router = Router::new(&two_lcores(), "queues = 1\nrx_descriptors = 512");
    routes_and_serves(&router);
    assert!(router.daemon.show("runtime").iter().all(|it| it["rx_frames"].as_u64() > Some(1000)));
}
