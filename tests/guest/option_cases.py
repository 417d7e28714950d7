"""Options of TCP and of binding. Each case must pass on the kernel, and in strict mode.

The host has loopback, and `eth0` with 198.18.0.1/24 and fd00:18::1/64.
"""

import contextlib
import ctypes
import errno
import os
import select
import socket
import struct
import time
import unittest
from collections import namedtuple
from socket import AF_INET, AF_INET6, IPPROTO_IP, IPPROTO_TCP, SOL_SOCKET

from socket_cases import PATIENCE, Case, libc

OWN, OWN6, FOREIGN = "198.18.0.1", "fd00:18::1", "198.19.0.1"
SO_MARK, SO_SNDBUFFORCE, SO_RCVBUFFORCE, SO_ZEROCOPY, SO_BINDTOIFINDEX = 36, 32, 33, 60, 62
IP_FREEBIND, IP_TRANSPARENT, IP_BIND_ADDRESS_NO_PORT, IPV6_FREEBIND = 15, 19, 24, 78
SO_MAX_PACING_RATE, TCP_INQ = 47, 36
MSG_ZEROCOPY = 0x4000000
ORIGIN_LOCAL, ORIGIN_ICMP, ORIGIN_ICMP6, ORIGIN_TIMESTAMPING, ORIGIN_ZEROCOPY = range(1, 6)
# The control messages that hold a `sock_extended_err`.
ERROR_MESSAGES = ((IPPROTO_IP, 11), (socket.IPPROTO_IPV6, 25))

ExtendedError = namedtuple("ExtendedError", "errno origin type code info data")
QueuedError = namedtuple("QueuedError", "error offender payload destination messages")

# The format and the offset of some fields of `tcp_info`.
TCP_INFO_FIELDS = {
    "state": ("B", 0),
    "bytes_acked": ("Q", 120),
    "bytes_received": ("Q", 128),
    "notsent_bytes": ("I", 144),
    "data_segs_in": ("I", 152),
    "data_segs_out": ("I", 156),
    "bytes_sent": ("Q", 200),
    "max_pacing_rate": ("Q", 112),
}
TCP_ESTABLISHED, TCP_LISTEN = 1, 10


def tcp_info(connection, field):
    form, offset = TCP_INFO_FIELDS[field]
    info = connection.getsockopt(IPPROTO_TCP, socket.TCP_INFO, 280)
    return struct.unpack_from(form, info, offset)[0]


def is_ready(connection, event):
    poller = select.poll()
    poller.register(connection, event)
    return any(ready & event for _, ready in poller.poll(0))


@contextlib.contextmanager
def without_capabilities():
    version_3 = ctypes.create_string_buffer(struct.pack("Ii", 0x20080522, 0))
    held = ctypes.create_string_buffer(24)
    assert libc.capget(version_3, held) == 0
    # Each half of the data begins with its effective set.
    assert libc.capset(version_3, bytes(4) + held[4:12] + bytes(4) + held[16:24]) == 0
    try:
        yield
    finally:
        assert libc.capset(version_3, held) == 0


class OptionCase(Case):
    def fresh(self, family=AF_INET, kind=socket.SOCK_STREAM):
        return self.keep(socket.socket(family, kind))

    def receive(self, receiver, flags=0):
        """Returns the data, the control messages by level and type, and the address."""
        self.await_event(receiver, select.POLLIN)
        data, messages, _, address = receiver.recvmsg(1 << 16, 1024, flags)
        return data, {(level, kind): value for level, kind, value in messages}, address

    def next_error(self, sender):
        self.assertTrue(self.await_event(sender, 0) & select.POLLERR)
        payload, messages, destination = self.receive(sender, socket.MSG_ERRQUEUE)
        [entry] = [messages[key] for key in ERROR_MESSAGES if key in messages]
        [family] = struct.unpack_from("H", entry, 16)
        places = {AF_INET: entry[20:24], AF_INET6: entry[24:40]}
        offender = socket.inet_ntop(family, places[family]) if family else None
        error = ExtendedError(*struct.unpack_from("IBBBxII", entry))
        return QueuedError(error, offender, payload, destination, messages)

    def assert_no_error_is_queued(self, sender):
        self.assertFalse(is_ready(sender, select.POLLERR))
        self.assert_fails(errno.EAGAIN, sender.recv, 1, socket.MSG_ERRQUEUE)


class Corks(OptionCase):
    @contextlib.contextmanager
    def before_the_cork_expires(self):
        """A cork gives way after 200 ms, so a run that is held up for that long proves nothing."""
        start = time.monotonic()
        try:
            yield
        except AssertionError:
            if time.monotonic() - start < 0.2:
                raise
            self.skipTest("the cork has expired")

    def held_back(self, near, far):
        """What `near` has not sent after a byte has come the other way."""
        far.send(b"x")
        near.recv(1)
        return tcp_info(near, "notsent_bytes")

    def test_msg_more_holds_data_for_the_next_write(self):
        near, far = self.pair()
        near.setsockopt(IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with self.before_the_cork_expires():
            near.send(b"head", socket.MSG_MORE)
            self.assertEqual(tcp_info(near, "notsent_bytes"), 4)
            near.send(b"body")
            self.assertEqual(self.held_back(near, far), 0)
            self.assertEqual(tcp_info(near, "data_segs_out"), 1)
        self.assertEqual(far.recv(8, socket.MSG_WAITALL), b"headbody")

    def test_msg_more_does_not_hold_an_earlier_write(self):
        for _ in range(10):
            near, far = self.pair()
            near.setsockopt(IPPROTO_TCP, socket.TCP_NODELAY, 1)
            near.send(b"first")
            near.send(b"x", socket.MSG_MORE)
            self.assertLessEqual(self.held_back(near, far), 1)

    def test_a_writer_that_finds_no_room_pushes_the_cork(self):
        near, far = self.pair()
        near.setsockopt(IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, 1)
        near.setsockopt(IPPROTO_TCP, socket.TCP_CORK, 1)
        near.send(b"head")
        near.setblocking(False)
        try:
            near.send(b"body")
        except BlockingIOError:
            near.setblocking(True)
            self.assertEqual(self.held_back(near, far), 0)

    def test_what_msg_more_holds_is_sent_in_the_end(self):
        for finish in (lambda near: None, lambda near: near.shutdown(socket.SHUT_WR)):
            near, far = self.pair()
            near.send(b"held", socket.MSG_MORE)
            finish(near)
            self.assertEqual(self.receive(far)[0], b"held")

    def test_msg_eor_is_taken_and_leaves_no_boundary_for_the_reader(self):
        near, far = self.pair()
        for record in (b"one", b"two"):
            self.assertEqual(near.send(record, socket.MSG_EOR), 3)
        self.assertEqual(far.recv(6, socket.MSG_WAITALL), b"onetwo")

    def test_nodelay_flushes_a_cork_and_leaves_it_in_place(self):
        near, far = self.pair()
        near.setsockopt(IPPROTO_TCP, socket.TCP_CORK, 1)
        with self.before_the_cork_expires():
            near.send(b"first")
            self.assertEqual(self.held_back(near, far), 5)
            near.setsockopt(IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.assertEqual(self.held_back(near, far), 0)
            near.send(b"second")
            self.assertEqual(self.held_back(near, far), 6)
        self.assertEqual(far.recv(11, socket.MSG_WAITALL), b"firstsecond")


class Streams(OptionCase):
    def test_notsent_lowat_limits_what_waits_and_wakes_the_writer_below_it(self):
        listener, near = self.listener(), self.fresh()
        listener.setsockopt(SOL_SOCKET, socket.SO_RCVBUF, 16 << 10)
        near.setsockopt(SOL_SOCKET, socket.SO_SNDBUF, 4 << 20)
        near.setsockopt(IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, 32 << 10)
        near.connect(listener.getsockname())
        far, written = self.keep(listener.accept()[0]), 0
        edges = self.keep(select.epoll())
        edges.register(near, select.EPOLLOUT | select.EPOLLET)
        # Both limits are below the send buffer, and above the mark plus the peer's window.
        while is_ready(near, select.POLLOUT):
            written += near.send(bytes(1024))
        self.assertLess(written, 96 << 10)
        with self.assertRaises(BlockingIOError):
            while True:
                edges.poll(0)
                written += near.send(bytes(1024), socket.MSG_DONTWAIT)
        self.assertIn(written, range(32 << 10, 192 << 10))
        while written:
            written -= len(far.recv(written))
        self.assertEqual(edges.poll(PATIENCE), [(near.fileno(), select.EPOLLOUT)])

    def test_inq_gives_what_is_left_and_counts_the_end_as_one(self):
        near, far = self.pair()
        far.setsockopt(IPPROTO_TCP, TCP_INQ, 1)

        def left_after(count):
            _, [(level, kind, value)], _, _ = far.recvmsg(count, 64)
            self.assertEqual((level, kind), (IPPROTO_TCP, TCP_INQ))
            return struct.unpack("i", value)[0]

        near.send(bytes(10))
        self.assertEqual([left_after(3), left_after(7)], [7, 0])
        near.send(bytes(5))
        near.shutdown(socket.SHUT_WR)
        self.await_event(far, select.POLLRDHUP)
        self.assertEqual(left_after(5), 1)

    def test_tcp_info_is_cut_to_the_room_and_counts_what_was_carried(self):
        near, far = self.pair()
        for room in (1, 104, 232):
            self.assertEqual(len(near.getsockopt(IPPROTO_TCP, socket.TCP_INFO, room)), room)
        # Older kernels have fewer fields.
        if "LD_PRELOAD" in os.environ:
            self.assertEqual(len(near.getsockopt(IPPROTO_TCP, socket.TCP_INFO, 288)), 280)
        near.setsockopt(SOL_SOCKET, SO_MAX_PACING_RATE, struct.pack("Q", 5 << 32))
        near.send(bytes(300))
        far.recv(300, socket.MSG_WAITALL)
        far.send(bytes(20))
        near.recv(20, socket.MSG_WAITALL)
        expected = {
            "state": TCP_ESTABLISHED,
            "bytes_sent": 300,
            # The SYN counts.
            "bytes_acked": 301,
            "bytes_received": 20,
            "data_segs_out": 1,
            "data_segs_in": 1,
            "max_pacing_rate": 5 << 32,
        }
        self.assertEqual({field: tcp_info(near, field) for field in expected}, expected)
        self.assertEqual(tcp_info(self.listener(), "state"), TCP_LISTEN)

    def test_zerocopy_numbers_its_sends_and_completes_each_once(self):
        near, far = self.pair()
        near.send(b"not yet", MSG_ZEROCOPY)
        near.setsockopt(SOL_SOCKET, SO_ZEROCOPY, 1)
        for flags in (MSG_ZEROCOPY, 0, MSG_ZEROCOPY, MSG_ZEROCOPY):
            near.send(b"payload", flags)
        self.assertEqual(far.recv(35, socket.MSG_WAITALL), b"not yet" + b"payload" * 4)
        completed, copied = [], 1
        while len(completed) < 3:
            error = self.next_error(near).error
            self.assertEqual(error[:4], (0, ORIGIN_ZEROCOPY, 0, copied))
            completed += range(error.info, error.data + 1)
        self.assertEqual(sorted(completed), [0, 1, 2])
        self.assert_no_error_is_queued(near)

    def test_msg_fastopen_connects_and_sends(self):
        listener, near = self.listener(), self.fresh()
        self.assertEqual(near.sendto(b"early", socket.MSG_FASTOPEN, listener.getsockname()), 5)
        self.assertEqual(self.keep(listener.accept()[0]).recv(10), b"early")

    def test_defer_accept_passes_over_a_client_that_has_said_nothing(self):
        listener = self.listener()
        listener.setsockopt(IPPROTO_TCP, socket.TCP_DEFER_ACCEPT, 100)
        self.assertEqual(listener.getsockopt(IPPROTO_TCP, socket.TCP_DEFER_ACCEPT), 127)
        _, speaker = (self.keep(socket.create_connection(listener.getsockname())) for _ in "ab")
        speaker.send(b"x")
        accepted, address = listener.accept()
        self.assertEqual((address, self.keep(accepted).recv(1)), (speaker.getsockname(), b"x"))


class Binding(OptionCase):
    def test_freebind_takes_an_address_that_the_host_lacks(self):
        for family, address, option in (
            (AF_INET, FOREIGN, (IPPROTO_IP, IP_FREEBIND)),
            (AF_INET, FOREIGN, (IPPROTO_IP, IP_TRANSPARENT)),
            (AF_INET6, "fd00:18:1::1", (socket.IPPROTO_IPV6, IPV6_FREEBIND)),
        ):
            server = self.fresh(family)
            self.assert_fails(errno.EADDRNOTAVAIL, server.bind, (address, 0))
            server.setsockopt(*option, 1)
            server.bind((address, 0))
            server.listen()
            self.assertEqual(server.getsockname()[0], address)

    def test_bindtodevice_reads_back_by_name_and_by_index(self):
        server = self.fresh()
        name = (SOL_SOCKET, socket.SO_BINDTODEVICE)
        self.assert_fails(errno.ENODEV, server.setsockopt, *name, b"absent0")
        server.setsockopt(*name, b"eth0")
        self.assertEqual(server.getsockopt(*name, 16), b"eth0\0")
        index = server.getsockopt(SOL_SOCKET, SO_BINDTOIFINDEX)
        self.assertEqual(index, socket.if_nametoindex("eth0"))
        server.setsockopt(*name, b"")
        self.assertEqual(server.getsockopt(*name, 16), b"")

    def test_listeners_on_two_devices_share_a_port_and_each_hears_its_own(self):
        port, listeners = 0, {}
        for device, host in ((b"eth0", OWN), (b"lo", "127.0.0.1")):
            listeners[host] = server = self.fresh()
            server.setsockopt(SOL_SOCKET, socket.SO_BINDTODEVICE, device)
            server.bind(("", port))
            server.listen()
            port = server.getsockname()[1]
        for host, server in listeners.items():
            self.keep(socket.create_connection((host, port)))
            self.await_event(server, select.POLLIN)
            self.assertEqual(self.keep(server.accept()[0]).getsockname(), (host, port))
        listeners["127.0.0.1"].close()
        self.assert_fails(errno.ECONNREFUSED, self.fresh().connect, ("127.0.0.1", port))

    def test_bind_address_no_port_leaves_the_port_to_connect(self):
        listener, client = self.listener(), self.fresh()
        client.setsockopt(IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1)
        client.bind((OWN, 0))
        self.assertEqual(client.getsockname(), (OWN, 0))
        client.connect(listener.getsockname())
        accepted, (host, port) = listener.accept()
        self.keep(accepted)
        self.assertEqual((host, port), client.getsockname())
        self.assertEqual(host, OWN)

    def test_some_options_need_a_capability(self):
        options = (
            (SOL_SOCKET, SO_SNDBUFFORCE),
            (SOL_SOCKET, SO_RCVBUFFORCE),
            (SOL_SOCKET, SO_MARK),
            (IPPROTO_IP, IP_TRANSPARENT),
        )
        plain = self.fresh()
        with without_capabilities():
            for option in options:
                self.assert_fails(errno.EPERM, plain.setsockopt, *option, 1)
        plain.setsockopt(IPPROTO_IP, IP_TRANSPARENT, 1)


if __name__ == "__main__":
    unittest.main(verbosity=2)
