"""UDP's options. Each case must pass on the kernel, and in strict mode.

The host has loopback, and `eth0` with 198.18.0.1/24, fd00:18::1/64 and an MTU of 1500.
"""

import errno
import select
import socket
import struct
import time
import unittest
from socket import AF_INET, AF_INET6, IPPROTO_IP, IPPROTO_IPV6, IPPROTO_UDP, SOCK_DGRAM, SOL_SOCKET

from option_cases import (
    ORIGIN_ICMP,
    ORIGIN_ICMP6,
    ORIGIN_LOCAL,
    ORIGIN_TIMESTAMPING,
    OWN,
    OWN6,
    OptionCase,
    is_ready,
)

NEIGHBOR, NEIGHBOR6 = "198.18.0.2", "fd00:18::2"
GROUP, GROUP6 = "233.252.0.1", "ff0e::db8:0:1"
SO_TIMESTAMP, SO_TIMESTAMPNS, SO_TIMESTAMPING, SO_RXQ_OVFL = 29, 35, 37, 40
IP_MTU_DISCOVER, IP_RECVERR, IP_MTU, IP_MULTICAST_ALL = 10, 11, 14, 49
IP_UNBLOCK_SOURCE, IP_BLOCK_SOURCE, IP_ADD_SOURCE_MEMBERSHIP = 37, 38, 39
IPV6_MTU_DISCOVER, IPV6_MTU, IPV6_RECVERR = 23, 24, 25
PMTUDISC_DONT, PMTUDISC_DO = 0, 2
UDP_CORK, UDP_SEGMENT, UDP_GRO = 1, 103, 104
TX_SOFTWARE, SOFTWARE, OPT_ID, OPT_TSONLY = (1 << bit for bit in (1, 4, 7, 11))


def pattern(length):
    return bytes(at % 251 for at in range(length))


class DatagramCase(OptionCase):
    def datagram_pair(self):
        sender, receiver = self.datagram_socket(), self.datagram_socket()
        sender.connect(receiver.getsockname())
        return sender, receiver

    def await_delivery(self, sender):
        """Waits until all that `sender` has sent has arrived, by sending a marker after it."""
        witness = self.datagram_socket(host=OWN)
        sender.sendto(b"marker", witness.getsockname())
        self.receive(witness)

    def received_before_marker(self, sender, receiver):
        sender.sendto(b"marker", (OWN, receiver.getsockname()[1]))
        return list(iter(lambda: self.receive(receiver)[0], b"marker"))


class ErrorQueue(DatagramCase):
    def closed_port(self, family, host):
        # A connected socket holds the port, and refuses everyone but its peer.
        holder = self.datagram_socket(family, host)
        holder.connect((host, 9))
        return holder.getsockname()

    def test_recverr_queues_each_icmp_error_with_its_datagram(self):
        for family, host, option, refusal in (
            (AF_INET, OWN, (IPPROTO_IP, IP_RECVERR), (ORIGIN_ICMP, 3, 3)),
            (AF_INET6, OWN6, (IPPROTO_IPV6, IPV6_RECVERR), (ORIGIN_ICMP6, 1, 4)),
        ):
            sender, closed = self.datagram_socket(family, host), self.closed_port(family, host)
            sender.setsockopt(*option, 1)
            self.assert_no_error_is_queued(sender)
            for payload in (b"first", b"second"):
                sender.sendto(payload, closed)
                queued = self.next_error(sender)
                self.assertEqual(queued.error[:4], (errno.ECONNREFUSED, *refusal))
                self.assertEqual(queued[1:4], (host, payload, closed))
                self.assert_no_error_is_queued(sender)

    def test_turning_recverr_off_empties_the_queue(self):
        sender = self.datagram_socket()
        sender.setsockopt(IPPROTO_IP, IP_RECVERR, 1)
        sender.sendto(b"x", self.closed_port(AF_INET, "127.0.0.1"))
        self.await_event(sender, 0)
        self.assertEqual(sender.getsockopt(SOL_SOCKET, socket.SO_ERROR), errno.ECONNREFUSED)
        self.assertTrue(is_ready(sender, select.POLLERR))
        sender.setsockopt(IPPROTO_IP, IP_RECVERR, 0)
        self.assert_no_error_is_queued(sender)

    def test_a_datagram_that_may_not_be_fragmented_must_fit_the_mtu(self):
        for family, peer, level, (discover, recverr, mtu), headers in (
            (AF_INET, NEIGHBOR, IPPROTO_IP, (IP_MTU_DISCOVER, IP_RECVERR, IP_MTU), 28),
            (AF_INET6, NEIGHBOR6, IPPROTO_IPV6, (IPV6_MTU_DISCOVER, IPV6_RECVERR, IPV6_MTU), 48),
        ):
            sender = self.fresh(family, SOCK_DGRAM)
            self.assert_fails(errno.ENOTCONN, sender.getsockopt, level, mtu)
            sender.setsockopt(level, discover, PMTUDISC_DO)
            sender.setsockopt(level, recverr, 1)
            sender.connect((peer, 9))
            self.assertEqual(sender.getsockopt(level, mtu), 1500)
            self.assert_fails(errno.EMSGSIZE, sender.send, bytes(1501 - headers))
            error = self.next_error(sender).error
            self.assertEqual(error, (errno.EMSGSIZE, ORIGIN_LOCAL, 0, 0, 1500, 0))

            # Each has its own socket, since the neighbour may refuse the datagram.
            for mode, size in ((PMTUDISC_DO, 1500 - headers), (PMTUDISC_DONT, 4000)):
                sender = self.fresh(family, SOCK_DGRAM)
                sender.setsockopt(level, discover, mode)
                self.assertEqual(sender.sendto(bytes(size), (peer, 9)), size)


class Batches(DatagramCase):
    def setUp(self):
        self.sender, self.receiver = self.datagram_socket(host=OWN), self.datagram_socket(host=OWN)
        self.sender.connect(self.receiver.getsockname())

    def received(self):
        return self.received_before_marker(self.sender, self.receiver)

    def test_msg_more_and_the_cork_make_one_datagram_of_several_writes(self):
        self.sender.send(b"a", socket.MSG_MORE)
        self.sender.send(b"b")
        self.sender.setsockopt(IPPROTO_UDP, UDP_CORK, 1)
        self.sender.send(b"c")
        self.sender.send(b"d")
        self.sender.setsockopt(IPPROTO_UDP, UDP_CORK, 0)
        self.assertEqual(self.received(), [b"ab", b"cd"])

    def test_gso_cuts_a_send_by_the_option_or_by_its_control_message(self):
        data = pattern(2500)
        self.sender.setsockopt(IPPROTO_UDP, UDP_SEGMENT, 1000)
        self.assertEqual(self.sender.send(data), 2500)
        self.assertEqual(self.received(), [data[:1000], data[1000:2000], data[2000:]])
        self.sender.sendmsg(
            [data[:7], data[7:]], [(IPPROTO_UDP, UDP_SEGMENT, struct.pack("H", 1250))]
        )
        self.assertEqual(self.received(), [data[:1250], data[1250:]])

    def test_gso_refuses_too_many_segments(self):
        self.sender.setsockopt(IPPROTO_UDP, UDP_SEGMENT, 10)
        self.assert_fails(errno.EINVAL, self.sender.send, bytes(10 * 129))
        self.assertEqual(self.received(), [])

    def test_gro_joins_a_batch_and_gives_its_segment_size(self):
        self.receiver.setsockopt(IPPROTO_UDP, UDP_GRO, 1)
        self.sender.setsockopt(IPPROTO_UDP, UDP_SEGMENT, 1000)
        self.sender.send(pattern(3500))
        self.await_delivery(self.sender)
        data, messages, _ = self.receive(self.receiver)
        self.assertEqual(data, pattern(3500))
        self.assertEqual(messages, {(IPPROTO_UDP, UDP_GRO): struct.pack("i", 1000)})
        self.sender.send(b"alone")
        self.assertEqual(self.receive(self.receiver)[:2], (b"alone", {}))

    def test_rxq_ovfl_counts_what_a_full_queue_dropped(self):
        self.receiver.setsockopt(SOL_SOCKET, socket.SO_RCVBUF, 4096)
        self.receiver.setsockopt(SOL_SOCKET, SO_RXQ_OVFL, 1)
        for _ in range(100):
            self.sender.send(bytes(1000))
        self.await_delivery(self.sender)
        kept = 0
        while is_ready(self.receiver, select.POLLIN):
            # Each was queued before the first drop.
            self.assertEqual(self.receive(self.receiver)[1], {})
            kept += 1
        self.sender.send(b"after")
        dropped = {(SOL_SOCKET, SO_RXQ_OVFL): struct.pack("I", 100 - kept)}
        self.assertEqual(self.receive(self.receiver)[:2], (b"after", dropped))


class Timestamps(DatagramCase):
    def assert_between(self, before, stamp, after, unit=1):
        """The stack's clock is derived from the system's, so it may be a little off."""
        seconds, fraction = struct.unpack_from("ll", stamp)
        slack = 10**7
        self.assertIn(seconds * 10**9 + fraction * unit, range(before - slack, after + slack))

    def test_a_datagram_has_the_time_of_its_arrival(self):
        for option, unit in ((SO_TIMESTAMP, 1000), (SO_TIMESTAMPNS, 1)):
            sender, receiver = self.datagram_pair()
            receiver.setsockopt(SOL_SOCKET, option, 1)
            before = time.time_ns()
            sender.send(b"x")
            [(key, stamp)] = self.receive(receiver)[1].items()
            self.assertEqual((key, len(stamp)), ((SOL_SOCKET, option), 16))
            self.assert_between(before, stamp, time.time_ns(), unit)

    def test_a_timestamp_does_not_change_between_two_looks(self):
        sender, receiver = self.datagram_pair()
        receiver.setsockopt(SOL_SOCKET, SO_TIMESTAMPNS, 1)
        sender.send(b"x")
        self.assertEqual(self.receive(receiver, socket.MSG_PEEK), self.receive(receiver))

    def test_each_send_is_stamped_in_the_error_queue_under_its_number(self):
        sender, _ = self.datagram_pair()
        sender.setsockopt(SOL_SOCKET, SO_TIMESTAMPING, TX_SOFTWARE | SOFTWARE | OPT_ID | OPT_TSONLY)
        for number in range(3):
            before = time.time_ns()
            sender.send(b"x")
            queued = self.next_error(sender)
            self.assertEqual(queued.error, (errno.ENOMSG, ORIGIN_TIMESTAMPING, 0, 0, 0, number))
            stamps = queued.messages[SOL_SOCKET, SO_TIMESTAMPING]
            self.assert_between(before, stamps, time.time_ns())
            self.assertEqual((stamps[16:], queued.payload), (bytes(32), b""))
        self.assert_no_error_is_queued(sender)

    def test_one_send_can_ask_for_its_stamp_and_gets_its_frame_back(self):
        sender, _ = self.datagram_pair()
        sender.setsockopt(SOL_SOCKET, SO_TIMESTAMPING, SOFTWARE)
        sender.send(b"plain")
        sender.sendmsg([b"stamped"], [(SOL_SOCKET, SO_TIMESTAMPING, struct.pack("I", TX_SOFTWARE))])
        self.assertEqual(self.next_error(sender).payload[14 + 20 + 8 :], b"stamped")
        self.assert_no_error_is_queued(sender)


class Multicast(DatagramCase):
    def setUp(self):
        self.sender, self.member = self.datagram_socket(host=OWN), self.datagram_socket(host="")
        self.sender.setsockopt(IPPROTO_IP, socket.IP_MULTICAST_IF, socket.inet_aton(OWN))

    def change(self, option, *source):
        request = b"".join(map(socket.inet_aton, (GROUP, OWN, *source)))
        self.member.setsockopt(IPPROTO_IP, option, request)

    def is_heard(self):
        self.sender.sendto(b"news", (GROUP, self.member.getsockname()[1]))
        received = self.received_before_marker(self.sender, self.member)
        self.assertIn(received, ([], [b"news"]))
        return bool(received)

    def test_a_group_is_heard_from_the_join_to_the_leave(self):
        self.assertFalse(self.is_heard())
        self.change(socket.IP_ADD_MEMBERSHIP)
        self.assert_fails(errno.EADDRINUSE, self.change, socket.IP_ADD_MEMBERSHIP)
        self.assertTrue(self.is_heard())
        self.change(socket.IP_DROP_MEMBERSHIP)
        self.assert_fails(errno.EADDRNOTAVAIL, self.change, socket.IP_DROP_MEMBERSHIP)
        self.assertFalse(self.is_heard())

    def test_a_sender_can_keep_its_own_host_from_hearing(self):
        self.change(socket.IP_ADD_MEMBERSHIP)
        self.sender.setsockopt(IPPROTO_IP, socket.IP_MULTICAST_LOOP, 0)
        self.assertFalse(self.is_heard())

    def test_a_source_can_be_blocked(self):
        self.change(socket.IP_ADD_MEMBERSHIP)
        self.change(IP_BLOCK_SOURCE, OWN)
        self.assertFalse(self.is_heard())
        self.change(IP_UNBLOCK_SOURCE, OWN)
        self.assertTrue(self.is_heard())

    def test_a_group_can_be_joined_for_some_sources(self):
        self.change(IP_ADD_SOURCE_MEMBERSHIP, NEIGHBOR)
        self.assertFalse(self.is_heard())
        self.change(IP_ADD_SOURCE_MEMBERSHIP, OWN)
        self.assertTrue(self.is_heard())

    def test_multicast_all_decides_whether_anothers_group_is_heard(self):
        self.change(socket.IP_ADD_MEMBERSHIP)
        self.member = self.datagram_socket(host="")
        self.assertTrue(self.is_heard())
        self.member.setsockopt(IPPROTO_IP, IP_MULTICAST_ALL, 0)
        self.assertFalse(self.is_heard())

    def test_an_ipv6_group_is_joined_by_index_and_named_in_the_packet_info(self):
        sender, member = self.datagram_socket(AF_INET6, OWN6), self.datagram_socket(AF_INET6, "::")
        index = socket.if_nametoindex("eth0")
        request = socket.inet_pton(AF_INET6, GROUP6) + struct.pack("I", index)
        member.setsockopt(IPPROTO_IPV6, socket.IPV6_JOIN_GROUP, request)
        member.setsockopt(IPPROTO_IPV6, socket.IPV6_RECVPKTINFO, 1)
        sender.setsockopt(IPPROTO_IPV6, socket.IPV6_MULTICAST_IF, index)
        sender.sendto(b"news", (GROUP6, member.getsockname()[1]))
        info = {(IPPROTO_IPV6, socket.IPV6_PKTINFO): request}
        self.assertEqual(self.receive(member), (b"news", info, sender.getsockname()))


if __name__ == "__main__":
    unittest.main(verbosity=2)
