//! How many groups and sources one user may take.

use std::net::Ipv4Addr;

use fastsock_session::{Errno, Sources};

use super::{GROUPS, source};
use crate::harness::peer::lone_host;

#[test]
fn a_group_has_at_most_1024_sources() {
    let (mut net, group) = (lone_host(), GROUPS[1]);
    let (first, second) = (net.b.receiver(), net.b.receiver());
    let only = |number| Sources::Only(source(group, number));
    (0..1024).for_each(|number| net.b.join(first, group, only(number)).unwrap());
    assert_eq!(net.b.join(second, group, only(1024)), Err(Errno::NOBUFS));
    assert_eq!(net.b.join(second, group, only(0)), Ok(()));
    net.b.leave(first, group, only(1)).unwrap();
    assert_eq!(net.b.join(second, group, only(1024)), Ok(()));
}

#[test]
fn a_user_who_joins_all_it_can_leaves_room_for_others() {
    let (mut net, group) = (lone_host(), |nth: u32| Ipv4Addr::from_bits(0xef00_0000 + nth).into());
    let greedy = net.b.receiver();
    let refused = (0..1 << 17).find(|&nth| net.b.join(greedy, group(nth), Sources::Any).is_err());
    assert_eq!(refused, Some(1 << 16));
    net.b.owner += 1;
    let other = net.b.receiver();
    assert_eq!(net.b.join(other, GROUPS[0], Sources::Any), Ok(()));
}
