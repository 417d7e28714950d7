//! The wrapper against the real DPDK. The EAL starts once in a process, so the tests share it.

use std::sync::LazyLock;

use fastsock_dpdk::{
    Allocator, Descriptors, DeviceSpec, Eal, Mbuf, Pool, PoolSize, PortSetup, UnstartedPort,
};
use fastsock_protocols::boundary::device::{Frame, GROUP};
use fastsock_protocols::util::simd::levels;
use fearless_simd::dispatch;
use fearless_simd::prelude::*;

const SIZE: PoolSize = PoolSize { mbufs: 2048, frame: 1518 };
const SETUP: PortSetup = PortSetup {
    queues: 1,
    descriptors: Descriptors { rx: 1024, tx: 1024 },
    accepts_fewer_queues: false,
    forwarding: false,
    offloads: true,
    tx_offloads: true,
    keeps_flow_control: true,
    mtu: 1500,
    mac: None,
    interrupts: true,
};

static EAL: LazyLock<Eal> = LazyLock::new(|| Eal::start(4 * SIZE.bytes(), &[]).unwrap());

fn packet(allocator: &mut Allocator, mut bytes: &[u8]) -> Mbuf {
    let mut mbuf = allocator.allocate().unwrap();
    while !bytes.is_empty() {
        let room = mbuf.append(bytes.len(), || allocator.allocate()).unwrap();
        room.copy_from_slice(bytes.split_off(..room.len()).unwrap());
    }
    mbuf
}

#[test]
fn packets_are_made_all_or_none_and_never_outgrow_their_buffers() {
    let (pool, mut packets) = (Pool::new(*EAL, SIZE).unwrap(), Vec::new());
    let mut lengths = [60, 1514, usize::MAX].into_iter();
    let made = pool.make(&mut packets, 3, |buffer| {
        buffer.fill(7);
        lengths.next().unwrap()
    });
    assert_eq!((made, pool.make(&mut packets, 5000, |_| unreachable!())), (3, 0));
    assert_eq!(packets.iter().map(Mbuf::packet_len).collect::<Vec<_>>(), [60, 1514, 2048]);
    assert!(packets.iter().all(|it| it.head() == vec![7; it.packet_len()]));
    drop(packets);
    assert_eq!(pool.in_use(), 0);
}

#[test]
fn a_full_cable_leaves_packets_with_the_sender_and_loses_none() {
    let pool = Pool::new(*EAL, SIZE).unwrap();
    let [(_, mut near), (_, mut far)] =
        UnstartedPort::cable(*EAL, 1).unwrap().map(|end| end.start(pool, SETUP).unwrap());
    let mut allocator = pool.allocator();
    let mut unsent: Vec<_> =
        (0..1500u16).map(|n| packet(&mut allocator, &n.to_be_bytes())).collect();
    let mut received = Vec::with_capacity(1500);

    let taken = near[0].send(&mut unsent);
    assert!(taken < 1500 && taken + unsent.len() == 1500);
    far[0].receive(&mut received);
    near[0].send(&mut unsent);
    far[0].receive(&mut received);

    let numbers = received.iter().map(|mbuf| u16::from_be_bytes(mbuf.head().try_into().unwrap()));
    assert!(numbers.eq(0..1500));
    Mbuf::free_all(&mut received);
    drop(allocator);
    assert_eq!(pool.in_use(), 0);
}

#[test]
fn a_long_packet_is_a_chain_of_the_same_bytes() {
    let pool = Pool::new(*EAL, SIZE).unwrap();
    for length in [1usize, 2047, 2048, 2049, 4096, 65_535] {
        let bytes: Vec<u8> = (0..length).map(|n| (n % 251) as u8).collect();
        let mbuf = packet(&mut pool.allocator(), &bytes);
        let parts: Vec<_> = std::iter::once(mbuf.head()).chain(mbuf.tail()).collect();
        assert_eq!((mbuf.packet_len(), parts.len()), (length, length.div_ceil(2048)));
        assert_eq!(parts.concat(), bytes);
    }
    assert_eq!(pool.in_use(), 0);
}

#[test]
fn a_group_of_mbufs_has_the_heads_that_each_has_alone() {
    let (mut allocator, mut random) =
        (Pool::new(*EAL, SIZE).unwrap().allocator(), fastrand::Rng::with_seed(1));
    for level in levels().flat_map(|level| [level; 20]) {
        let mut mbufs = [(); GROUP].map(|()| {
            let length = random.choice([20, 33, 34, 60, 2048, 2049, 5000]).unwrap();
            let mut mbuf = packet(&mut allocator, &vec![0; length]);
            assert!(random.bool() || mbuf.tag(7));
            mbuf
        });
        let expected = mbufs.each_ref().map(|mbuf| match mbuf.head() {
            head if head.len() < 34 || mbuf.is_chain() => (1, 2),
            head => (head.as_ptr().addr() as u64, head.len() as u32),
        });
        let (addresses, lengths) = dispatch!(level, simd => {
            let (addresses, lengths) = Mbuf::heads(simd, &mut mbufs).or_substitute(simd, 34, (1, 2));
            (addresses.map(SimdBase::to_array).concat(), lengths.to_array())
        });
        assert_eq!(addresses.into_iter().zip(lengths).collect::<Vec<_>>(), expected, "{level:?}");
    }
}

#[test]
fn an_empty_pool_says_so_and_refills() {
    let mut allocator = Pool::new(*EAL, SIZE).unwrap().allocator();
    let mut all: Vec<_> = std::iter::from_fn(|| allocator.allocate()).collect();
    assert_eq!(all.len(), SIZE.mbufs as usize);
    Mbuf::free_all(&mut all);
    assert!(allocator.allocate().is_some());
}

#[test]
fn device_names_are_checked_and_pci_addresses_completed() {
    let parsed = |text: &str| text.parse::<DeviceSpec>().ok().map(|device| device.to_string());
    assert_eq!(parsed("3:0A.1,x=1").as_deref(), Some("0000:03:0a.1,x=1"));
    assert_eq!(parsed("net_tap0,iface=t").as_deref(), Some("net_tap0,iface=t"));
    for wrong in ["", "eth0", "03:00", "../x_y", "net_tap0,\0"] {
        assert_eq!(parsed(wrong), None, "{wrong:?}");
    }
}
