"""Life beside the kernel, on the lab's first host and not in strict mode."""

import contextlib
import ctypes
import errno
import fcntl
import json
import os
import select
import socket
import struct
import subprocess
import sys
import threading
import unittest

from socket_cases import IP_PKTINFO, PATIENCE, Case, libc

OWN = "198.18.0.1"
IP_MINTTL = 21
SIOCGIFNAME = 0x8910
SYS_PPOLL = 271
WITHOUT_SHIM = {
    name: value for name, value in os.environ.items() if name != "LD_PRELOAD"
}


def kernel_reasons():
    apps = json.loads(subprocess.check_output(["fastsock", "show", "apps", "--json"]))
    [own] = [app for app in apps if os.getpid() in app["pids"]]
    return own["kernel_reasons"]


def from_the_kernel(statement):
    command = [
        sys.executable,
        "-W",
        "ignore",
        "-c",
        f"from socket import *; {statement}",
    ]
    return subprocess.Popen(command, env=WITHOUT_SHIM, stdin=subprocess.PIPE)


def is_in_ppoll(thread):
    path = f"/proc/self/task/{thread.native_id}/syscall"
    with contextlib.suppress(OSError), open(path) as call:
        return call.read().startswith(f"{SYS_PPOLL} ")


class Interface(ctypes.Structure):
    pass


Interface._fields_ = [
    ("next", ctypes.POINTER(Interface)),
    ("name", ctypes.c_char_p),
    ("flags", ctypes.c_uint),
    ("address", ctypes.POINTER(ctypes.c_char * 8)),
    ("mask", ctypes.POINTER(ctypes.c_char * 8)),
]


class CountingCase(Case):
    @contextlib.contextmanager
    def counted_as(self, reason, count=1):
        socket.socket().close()
        before = kernel_reasons().get(reason, 0)
        yield
        self.assertEqual(kernel_reasons().get(reason, 0), before + count)


class BesideTheKernel(CountingCase):
    def test_the_interface_that_a_datagram_came_in_on_has_a_name(self):
        receiver = self.datagram_socket(host=OWN)
        receiver.setsockopt(0, IP_PKTINFO, 1)
        send = f"socket(type=SOCK_DGRAM).sendto(b'x', {receiver.getsockname()})"
        python = [sys.executable, "-W", "ignore", "-c", f"from socket import *; {send}"]
        subprocess.run(["fastsock", "run", "--host", "b", "--", *python], check=True)
        _, [(_, _, info)], _, _ = receiver.recvmsg(1, 100)
        [index] = struct.unpack_from("i", info)
        self.assertEqual(socket.if_indextoname(index), "eth0")
        self.assertEqual(socket.if_nametoindex("eth0"), index)
        answer = fcntl.ioctl(receiver, SIOCGIFNAME, struct.pack("16xi20x", index))
        self.assertEqual(answer[:5], b"eth0\0")

    def test_one_shot_counts_for_both_halves_of_a_wildcard_listener(self):
        for hosts in ((OWN, "127.0.0.1"), ("127.0.0.1", OWN)):
            listener, poller = (
                self.keep(socket.create_server(("", 0))),
                self.keep(select.epoll()),
            )
            poller.register(listener, select.EPOLLIN | select.EPOLLONESHOT)
            for host, shots in zip(hosts, (1, 0)):
                self.keep(socket.create_connection((host, listener.getsockname()[1])))
                self.await_event(listener, select.POLLIN)
                self.assertEqual(len(poller.poll(0)), shots)
                self.keep(listener.accept()[0])

    def test_options_flags_copies_and_registrations_follow_a_socket_to_the_kernel(self):
        with self.counted_as("loopback", 2):
            listener, client = self.listener(), self.keep(socket.socket())
            poller, copy = self.keep(select.epoll()), self.keep(client.dup())
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 77)
            client.setblocking(False)
            poller.register(client, select.EPOLLIN)
            self.assertEqual(
                client.connect_ex(listener.getsockname()), errno.EINPROGRESS
            )
        self.keep(listener.accept()[0]).sendall(b"x")
        self.assertEqual(poller.poll(PATIENCE), [(client.fileno(), select.EPOLLIN)])
        self.assertEqual(copy.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE), 77)
        self.assertEqual(
            (copy.recv(1), os.get_inheritable(copy.fileno())), (b"x", False)
        )

    def test_each_reason_is_counted(self):
        with self.counted_as("no_route"), socket.socket() as lost:
            self.assert_fails(errno.ENETUNREACH, lost.connect, ("198.19.0.1", 9))
        subprocess.run(["ip", "address", "add", "198.19.1.1/32", "dev", "lo"], check=True)
        self.addCleanup(subprocess.run, ["ip", "address", "del", "198.19.1.1/32", "dev", "lo"])
        with self.counted_as("foreign_address"), socket.socket() as foreign:
            foreign.bind(("198.19.1.1", 0))

    def test_a_failed_bind_leaves_a_socket_undecided(self):
        taken = self.listener().getsockname()
        server, before = self.keep(socket.socket()), kernel_reasons()
        self.assert_fails(errno.EADDRNOTAVAIL, server.bind, ("198.19.0.1", 0))
        self.assert_fails(errno.EADDRINUSE, server.bind, taken)
        server.bind((OWN, 0))
        self.assertEqual(kernel_reasons(), before)

        server.listen()
        client = self.keep(socket.socket())
        self.assert_fails(errno.EADDRINUSE, client.bind, server.getsockname())
        with self.counted_as("loopback"):
            client.connect(taken)

    def test_no_option_moves_a_socket_to_the_kernel(self):
        server = self.keep(socket.socket())
        before = kernel_reasons()
        server.setsockopt(socket.SOL_SOCKET, socket.SO_DONTROUTE, 1)
        server.setsockopt(socket.IPPROTO_IP, IP_MINTTL, 0)
        self.assert_fails(
            errno.ENOPROTOOPT, server.setsockopt, socket.IPPROTO_IP, IP_MINTTL, 255
        )
        server.bind((OWN, 0))
        self.assertEqual(kernel_reasons(), before)

    def test_a_wildcard_listener_hears_both_however_it_waits(self):
        listener = self.keep(socket.create_server(("", 0)))
        port, poller = listener.getsockname()[1], self.keep(select.epoll())
        poller.register(listener, select.EPOLLIN)
        waits = (lambda: None, poller.poll, lambda: select.select([listener], [], []))
        with self.counted_as("wildcard_listener", len(waits)):
            for wait in waits:
                with from_the_kernel(f"create_connection(('127.0.0.1', {port}))"):
                    wait()
                    self.assertEqual(
                        self.keep(listener.accept()[0]).getsockname()[0], "127.0.0.1"
                    )
                self.keep(socket.create_connection((OWN, port)))
                wait()
                self.assertEqual(self.keep(listener.accept()[0]).getsockname()[0], OWN)

    def test_a_wildcard_listener_keeps_both_halves_over_exec(self):
        listener = self.keep(socket.create_server(("", 0)))
        serve = "import socket; s = socket.socket(fileno=0); [s.accept()[0].send(b'!') for _ in 'ab']"
        with subprocess.Popen(
            [sys.executable, "-W", "ignore", "-c", serve], stdin=listener
        ):
            port = listener.getsockname()[1]
            listener.close()
            for host in ("127.0.0.1", OWN):
                self.assertEqual(
                    self.keep(socket.create_connection((host, port))).recv(1), b"!"
                )

    def test_a_wildcard_listener_whose_kernel_port_is_taken_warns_and_hears_the_stack(
        self,
    ):
        port = self.listener().getsockname()[1]
        serve = (
            f"from socket import *; s = create_server(('', {port}));"
            f"create_connection(('{OWN}', {port})); s.accept()"
        )
        said = subprocess.run(
            [sys.executable, "-c", serve], check=True, capture_output=True
        )
        self.assertIn(f"port {port} is heard on the stack alone", said.stderr.decode())

    def test_a_corked_datagram_continues_in_the_kernel(self):
        sender, receiver = self.keep(socket.socket(type=socket.SOCK_DGRAM)), self.datagram_socket()
        sender.sendto(b"a", socket.MSG_MORE, receiver.getsockname())
        sender.send(b"b")
        self.assertEqual(receiver.recv(10), b"ab")

    def test_a_socket_that_joins_before_it_sends_has_one_port_on_both_sides(self):
        sender = self.keep(socket.socket(type=socket.SOCK_DGRAM))
        request = socket.inet_aton("233.252.0.1") + socket.inet_aton("127.0.0.1")
        sender.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, request)
        for host in (OWN, "127.0.0.1"):
            receiver = self.datagram_socket(host=host)
            sender.sendto(b"x", receiver.getsockname())
            self.assertEqual(receiver.recvfrom(1)[1], (host, sender.getsockname()[1]))

    def test_a_zerocopy_send_through_the_kernel_completes_once(self):
        so_zerocopy, msg_zerocopy = 60, 0x4000000
        sender, receiver = self.datagram_socket(host=""), self.datagram_socket()
        sender.setsockopt(socket.SOL_SOCKET, so_zerocopy, 1)
        sender.sendto(b"x", msg_zerocopy, receiver.getsockname())
        receiver.recv(1)
        sender.recvmsg(0, 100, socket.MSG_ERRQUEUE)
        self.assert_fails(errno.EAGAIN, sender.recvmsg, 0, 100, socket.MSG_ERRQUEUE)

    def test_one_datagram_socket_talks_to_both(self):
        client = self.keep(socket.socket(type=socket.SOCK_DGRAM))
        for host in (OWN, "127.0.0.1", OWN):
            server = self.datagram_socket(host=host)
            client.sendto(b"ping", server.getsockname())
            server.sendto(b"pong", server.recvfrom(10)[1])
            self.assertEqual(client.recvfrom(10), (b"pong", server.getsockname()))

    def test_a_waiting_reader_whose_kernel_half_closes_takes_no_other_sockets_data(
        self,
    ):
        first, outcome = self.datagram_socket(host=""), []
        patience = struct.pack("ll", 0, 500_000)
        first.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, patience)

        def read():
            try:
                outcome.append(first.recv(10))
            except OSError as error:
                outcome.append(error.errno)

        reader = threading.Thread(target=read)
        reader.start()
        while reader.is_alive() and not is_in_ppoll(reader):
            os.sched_yield()
        first.connect((OWN, 9))
        # Its half takes the number that the first one's had.
        second = self.datagram_socket(host="")
        self.datagram_socket().sendto(b"x", ("127.0.0.1", second.getsockname()[1]))
        reader.join()
        self.assertEqual(outcome, [errno.EAGAIN])
        self.assertEqual(second.recv(10), b"x")

    def test_the_interface_list_has_the_kernels_addresses_and_the_stacks(self):
        first, found = ctypes.POINTER(Interface)(), set()
        self.assertEqual(libc.getifaddrs(ctypes.byref(first)), 0)
        entry = first
        while entry:
            if entry[0].address and entry[0].address[0].raw[0] == socket.AF_INET:
                both = (entry[0].address, entry[0].mask)
                found.add(tuple(socket.inet_ntoa(each[0].raw[4:]) for each in both))
            entry = entry[0].next
        libc.freeifaddrs(first)
        self.assertEqual(found, {("127.0.0.1", "255.0.0.0"), (OWN, "255.255.255.0")})


if __name__ == "__main__":
    unittest.main(defaultTest="BesideTheKernel", verbosity=2)
