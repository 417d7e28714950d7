"""The stack's port as a program sees it, where the kernel has only loopback."""

import ctypes
import errno
import fcntl
import os
import select
import socket
import struct
import subprocess
import threading
import unittest

from socket_cases import PATIENCE, Case, libc

INDEX, MAC, MTU = 65536, bytes([2, 0, 0, 0, 0, 1]), 1400
OWN, OWN6, LINK_LOCAL = "198.18.0.1", "fd00:18::1", "fe80::ff:fe00:1"
NOOP, ERROR, DONE = 1, 2, 3
NEWLINK, GETLINK, NEWADDR, DELADDR, GETADDR = 16, 18, 20, 21, 22
REQUEST, ACK, DUMP = 1, 4, 0x300
SOL_NETLINK, ADD_MEMBERSHIP, PKTINFO = 270, 1, 3
ADDRESS_GROUP = 5
ADDRESS_MASK = 1 << (ADDRESS_GROUP - 1)
SIOCGIFCONF, SIOCSIFMTU = 0x8912, 0x8922
UP_BROADCAST_RUNNING_MULTICAST = 0x1043


def request(kind, flags, body):
    return struct.pack("IHHII", 16 + len(body), kind, REQUEST | flags, 7, 0) + body


ADDRESS_DUMP = request(GETADDR, DUMP, struct.pack("B7x", socket.AF_INET))


def messages(datagram):
    while datagram:
        length, kind = struct.unpack_from("IH", datagram)
        yield kind, datagram[16:length]
        datagram = datagram[(length + 3) & ~3 :]


def address_in(body):
    return socket.inet_ntoa(body[12:16])


def dumped_addresses(receive):
    found = []
    while True:
        for kind, body in messages(receive()):
            if kind == DONE:
                return found
            found.append(address_in(body))


def sockaddr(address):
    return struct.pack("H2x4s", socket.AF_INET, socket.inet_aton(address))


def fastsock(words):
    subprocess.run(["fastsock", *words.split()], check=True, capture_output=True)


class Entry(ctypes.Structure):
    pass


Entry._fields_ = [
    ("next", ctypes.POINTER(Entry)),
    ("name", ctypes.c_char_p),
    ("flags", ctypes.c_uint),
    ("address", ctypes.c_void_p),
]


class Netlink(Case):
    def netlink(self, groups=0):
        netlink = self.keep(socket.socket(socket.AF_NETLINK, socket.SOCK_RAW))
        netlink.bind((0, groups))
        return netlink

    def is_readable(self, netlink):
        return bool(select.select([netlink], [], [], 0)[0])

    def test_a_dump_has_the_stacks_address_however_it_is_sent_and_received(self):
        netlink = self.netlink()
        copy, parts = self.keep(netlink.dup()), [ADDRESS_DUMP[:5], ADDRESS_DUMP[5:]]

        def peek_first():
            size = netlink.recv_into(bytearray(1), 1, socket.MSG_PEEK | socket.MSG_TRUNC)
            datagram, _, flags, sender = netlink.recvmsg(size)
            self.assertEqual((len(datagram), flags, sender), (size, 0, (0, 0)))
            return datagram

        for send, receive in [
            (lambda: netlink.send(ADDRESS_DUMP), lambda: netlink.recv(4096)),
            (lambda: netlink.sendto(ADDRESS_DUMP, (0, 0)), lambda: copy.recvfrom(4096)[0]),
            (lambda: netlink.sendmsg(parts), peek_first),
            (lambda: os.write(copy.fileno(), ADDRESS_DUMP), lambda: netlink.recv(4096)),
            (lambda: os.writev(copy.fileno(), parts), lambda: os.read(copy.fileno(), 4096)),
        ]:
            send()
            self.assertEqual(dumped_addresses(receive), ["127.0.0.1", OWN])

    def test_the_socket_is_readable_until_the_dump_has_been_read(self):
        netlink, poller = self.netlink(), self.keep(select.epoll())
        poller.register(netlink, select.EPOLLIN)

        def receive_one():
            self.assertTrue(self.is_readable(netlink) and poller.poll(0))
            return netlink.recv(100)

        netlink.send(ADDRESS_DUMP)
        self.assertEqual(dumped_addresses(receive_one), ["127.0.0.1", OWN])
        self.assertFalse(self.is_readable(netlink) or poller.poll(0))
        self.assertRaises(BlockingIOError, netlink.recv, 100, socket.MSG_DONTWAIT)

    def test_one_thread_may_receive_what_another_asks_for(self):
        netlink, found = self.netlink(), []
        reader = threading.Thread(
            target=lambda: found.extend(dumped_addresses(lambda: netlink.recv(4096)))
        )
        reader.start()
        netlink.send(ADDRESS_DUMP)
        reader.join(PATIENCE)
        self.assertEqual(found, ["127.0.0.1", OWN])

    def test_queries_that_share_a_sequence_number_are_answered_in_order(self):
        netlink, answers = self.netlink(), []
        bodies = [struct.pack("4xI8x", index) for index in (INDEX + 1, 1, INDEX)]
        netlink.send(b"".join(request(GETLINK, ACK, body) for body in bodies))
        while self.is_readable(netlink):
            [(kind, body)] = messages(netlink.recv(8192))
            answers.append((kind, *struct.unpack_from("i" if kind == ERROR else "4xI", body)))
        acknowledged = [(NEWLINK, 1), (ERROR, 0), (NEWLINK, INDEX), (ERROR, 0)]
        self.assertEqual(answers, [(ERROR, -errno.ENODEV), *acknowledged])

    def test_a_subscriber_hears_of_changes_after_a_fork_has_closed_its_copy(self):
        netlink, poller = self.netlink(), self.keep(select.epoll())
        netlink.setsockopt(SOL_NETLINK, PKTINFO, 1)
        netlink.setsockopt(SOL_NETLINK, ADD_MEMBERSHIP, ADDRESS_GROUP)
        poller.register(netlink, select.EPOLLIN)
        if not (child := os.fork()):
            netlink.close()
            os._exit(0)
        os.waitpid(child, 0)
        for verb, expected in (("", NEWADDR), ("del", DELADDR)):
            fastsock(f"set interface ip address {verb} eth0 198.18.1.1/24")
            kind = NOOP
            while kind == NOOP:
                self.assertTrue(poller.poll(PATIENCE))
                datagram, [(_, _, group)], _, sender = netlink.recvmsg(4096, 64)
                [(kind, body)] = messages(datagram)
            self.assertEqual((kind, address_in(body)), (expected, "198.18.1.1"))
            self.assertEqual(group, struct.pack("I", ADDRESS_GROUP))
            self.assertEqual(sender, (0, ADDRESS_MASK))

    def test_closing_a_subscriber_frees_its_address(self):
        first = self.netlink(ADDRESS_MASK)
        address = first.getsockname()
        first.close()
        self.keep(socket.socket(socket.AF_NETLINK, socket.SOCK_RAW)).bind(address)


class Calls(Case):
    def test_the_ioctls_answer_on_a_session_and_on_a_kernel_socket(self):
        session = self.keep(socket.socket())
        kernels = self.keep(socket.socket(socket.AF_INET, socket.SOCK_RAW, 253))
        for asked in (session, kernels):
            for number, expected in {
                0x8913: struct.pack("H", UP_BROADCAST_RUNNING_MULTICAST),
                0x8915: sockaddr(OWN),
                0x8917: sockaddr(OWN),
                0x8919: sockaddr("198.18.0.255"),
                0x891B: sockaddr("255.255.255.0"),
                0x8921: struct.pack("i", MTU),
                0x8927: struct.pack("H", 1) + MAC,
                0x8933: struct.pack("i", INDEX),
                0x8942: struct.pack("i", 1000),
            }.items():
                answer = fcntl.ioctl(asked, number, struct.pack("40s", b"eth0"))
                self.assertEqual(answer[16:][: len(expected)], expected, hex(number))
            for name, expected in ((b"eth0", errno.EOPNOTSUPP), (b"eth1", errno.ENODEV)):
                with self.assertRaises(OSError) as raised:
                    fcntl.ioctl(asked, SIOCSIFMTU, struct.pack("16si20x", name, 1300))
                self.assertEqual(raised.exception.errno, expected)

    def test_siocgifconf_gives_its_size_and_stays_within_the_buffer(self):
        asked = self.keep(socket.socket())

        def used(room, start):
            answer = fcntl.ioctl(asked, SIOCGIFCONF, struct.pack("iP", room, start))
            return struct.unpack("iP", answer)[0]

        entries = ctypes.create_string_buffer(80)
        self.assertEqual(used(0, 0), 80)
        self.assertEqual(used(79, ctypes.addressof(entries)), 40)
        self.assertEqual(entries.raw[40:], bytes(40))
        self.assertEqual(used(80, ctypes.addressof(entries)), 80)
        self.assertEqual(entries.raw[40:], struct.pack("16s24s", b"eth0", sockaddr(OWN)))

    def test_getifaddrs_has_the_link_and_a_scoped_address_that_can_be_bound(self):
        first, found = ctypes.POINTER(Entry)(), []
        self.assertEqual(libc.getifaddrs(ctypes.byref(first)), 0)
        entry = first
        while entry:
            if entry[0].name == b"eth0":
                self.assertEqual(entry[0].flags & 0xFFFF, UP_BROADCAST_RUNNING_MULTICAST)
                found.append(ctypes.string_at(entry[0].address, 28))
            entry = entry[0].next
        libc.freeifaddrs(first)

        def ipv6(address, scope):
            octets = socket.inet_pton(socket.AF_INET6, address)
            return struct.pack("H6x16sI", socket.AF_INET6, octets, scope)

        link = struct.pack("H2xiHxB16s", socket.AF_PACKET, INDEX, 1, 6, MAC)
        ipv4 = sockaddr(OWN).ljust(28, b"\0")
        self.assertEqual(found, [link, ipv4, ipv6(OWN6, 0), ipv6(LINK_LOCAL, INDEX)])
        self.keep(socket.socket(socket.AF_INET6)).bind((LINK_LOCAL, 0, 0, INDEX))

    def test_if_nameindex_lists_the_port(self):
        self.assertEqual(socket.if_nameindex(), [(1, "lo"), (INDEX, "eth0")])

    def test_if_inet6_lists_the_ports_addresses(self):
        listed = subprocess.check_output(["sed", "-n", "/eth0/p", "/proc/net/if_inet6"])
        self.assertEqual(
            listed.decode().splitlines(),
            [
                "fd000018000000000000000000000001 10000 40 00 80     eth0",
                "fe80000000000000000000fffe000001 10000 40 20 80     eth0",
            ],
        )

    def test_addrconfig_follows_the_stacks_addresses(self):
        def resolves(host, family=socket.AF_UNSPEC):
            flags = socket.AI_ADDRCONFIG | socket.AI_NUMERICHOST
            try:
                return bool(socket.getaddrinfo(host, 80, family, flags=flags))
            except socket.gaierror:
                return False

        def resolves_without_hints(host):
            results = ctypes.c_void_p()
            return libc.getaddrinfo(host.encode(), None, None, ctypes.byref(results)) == 0

        self.assertTrue(resolves(OWN, socket.AF_INET) and resolves(OWN6, socket.AF_INET6))
        self.assertTrue(resolves(OWN6) and resolves_without_hints(OWN6))
        fastsock(f"set interface ip address del eth0 {OWN6}/64")
        self.addCleanup(fastsock, f"set interface ip address eth0 {OWN6}/64")
        self.assertTrue(resolves(OWN) and resolves_without_hints(OWN))
        self.assertFalse(resolves(OWN6) or resolves(OWN6, socket.AF_INET6))
        self.assertFalse(resolves_without_hints(OWN6))


if __name__ == "__main__":
    unittest.main(defaultTest=["Netlink", "Calls"], verbosity=2)
