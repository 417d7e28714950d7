"""The kernel's own addresses, on a host whose default routes lead to host b."""

import resource
import select
import socket
import subprocess
import sys
import threading
import unittest

from beside_kernel import OWN, SYS_PPOLL, CountingCase
from socket_cases import PATIENCE

OWN6 = "fd00:18::1"
GATEWAY = "198.18.0.2"
# Host b has these too.
DISTANT = ("198.19.7.1", "fd00:18:7::1")


def family_of(host):
    return socket.AF_INET6 if ":" in host else socket.AF_INET


def change_address(verb, address):
    flags = ["nodad"] if ":" in address and verb == "add" else []
    subprocess.run(["ip", "address", verb, address, "dev", "lo", *flags], check=True)


def is_asleep_in_the_shim(thread):
    """Python's own waits use private futexes, whose operation is not 0."""
    with open(f"/proc/self/task/{thread.native_id}/syscall") as file:
        call = file.read().split()
    return call[0] == str(SYS_PPOLL) or (call[0] == "202" and call[2] == "0x0")


class KernelAddresses(CountingCase):
    def give_kernel(self, address):
        change_address("add", address)
        self.addCleanup(change_address, "del", address)

    def source_for(self, host):
        with socket.socket(family_of(host), socket.SOCK_DGRAM) as probe:
            probe.connect((host, 9))
            return probe.getsockname()[0]

    def on_host_b(self, statement):
        python = [sys.executable, "-W", "ignore", "-c"]
        command = ["fastsock", "run", "--strict", "--host", "b", "--", *python]
        return subprocess.Popen(
            [*command, f"from socket import *; {statement}"], stdout=subprocess.PIPE
        )

    def test_tcp_and_udp_reach_an_address_that_is_added_later(self):
        for host, own in (("198.19.0.1", OWN), ("fd00:18:1::1", OWN6)):
            family = family_of(host)
            self.assertEqual(self.source_for(host), own)
            self.give_kernel(f"{host}/{128 if ':' in host else 32}")
            listener = self.keep(socket.create_server((host, 0), family=family))
            with self.counted_as("kernel_address", 2):
                address = listener.getsockname()[:2]
                self.keep(socket.create_connection(address, PATIENCE)).send(b"x")
                self.assertEqual(self.source_for(host), host)
            self.assertEqual(self.keep(listener.accept()[0]).recv(1), b"x")

            server = self.datagram_socket(family, host)
            client = self.keep(socket.socket(family, socket.SOCK_DGRAM))
            server.settimeout(PATIENCE)
            client.sendto(b"ping", server.getsockname())
            server.sendto(b"pong", server.recvfrom(10)[1])
            self.assertEqual(client.recvfrom(10), (b"pong", server.getsockname()))

    def test_secondary_and_mapped_addresses_count(self):
        self.give_kernel("198.19.1.1/24")
        self.give_kernel("198.19.1.2/24")
        with self.counted_as("kernel_address", 2):
            self.source_for("198.19.1.2")
            self.source_for("::ffff:198.19.1.1")

    def test_an_address_that_the_kernel_gives_up_is_routed_again(self):
        change_address("add", "198.19.2.1/32")
        self.assertEqual(self.source_for("198.19.2.1"), "198.19.2.1")
        change_address("del", "198.19.2.1/32")
        self.assertEqual(self.source_for("198.19.2.1"), OWN)

    def test_other_addresses_stay_on_the_stack_though_the_kernel_would_bind_them(self):
        for version, host in zip(("ipv4", "ipv6"), DISTANT):
            with open(f"/proc/sys/net/{version}/ip_nonlocal_bind", "w") as setting:
                setting.write("1")
            serve = (
                f"s = create_server(('{host}', 7), family={family_of(host):d});"
                "print(flush=True); s.accept()[0].send(b'!')"
            )
            with self.on_host_b(serve) as server, self.counted_as("kernel_address", 0):
                server.stdout.readline()
                client = self.keep(socket.create_connection((host, 7), PATIENCE))
                self.assertEqual(client.recv(1), b"!")

    def test_the_stack_is_reached_with_no_descriptor_to_spare(self):
        client = self.keep(socket.socket(type=socket.SOCK_DGRAM))
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        self.addCleanup(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
        client.connect(("198.19.9.9", 9))
        self.assertEqual(client.getsockname()[0], OWN)

    def test_a_reader_that_already_waits_hears_the_kernels_reply(self):
        server = self.datagram_socket(host="127.0.0.1")
        for wait in (lambda it: it.recv(9), lambda it: select.select([it], [], [])[0]):
            client = self.keep(socket.socket(type=socket.SOCK_DGRAM))
            reader = threading.Thread(target=wait, args=[client], daemon=True)
            reader.start()
            while not is_asleep_in_the_shim(reader):
                pass
            client.sendto(b"?", server.getsockname())
            server.sendto(b"!", server.recvfrom(9)[1])
            reader.join(PATIENCE)
            self.assertFalse(reader.is_alive())

    def test_a_neighbour_stays_on_the_stack_as_the_far_end_of_a_tap_must(self):
        self.give_kernel(f"{GATEWAY}/32")
        self.assertEqual(self.source_for(GATEWAY), OWN)

    def test_a_reply_goes_the_way_that_its_question_came(self):
        host = DISTANT[0]
        self.give_kernel(f"{host}/32")
        server = self.datagram_socket(host="")
        server.settimeout(PATIENCE)
        port = server.getsockname()[1]
        ask = (
            f"s = socket(type=SOCK_DGRAM); s.bind(('{host}', 7));"
            f"s.settimeout({PATIENCE}); s.connect(('{OWN}', {port}));"
            "s.send(b'?'); print(s.recv(9))"
        )
        with self.on_host_b(ask) as client:
            server.sendto(b"stack", server.recvfrom(10)[1])
            self.assertEqual(client.stdout.read(), b"b'stack'\n")
        local = self.keep(socket.socket(type=socket.SOCK_DGRAM))
        local.bind((host, 7))
        local.settimeout(PATIENCE)
        local.sendto(b"?", (host, port))
        server.sendto(b"kernel", server.recvfrom(10)[1])
        self.assertEqual(local.recv(10), b"kernel")


if __name__ == "__main__":
    unittest.main(defaultTest="KernelAddresses", verbosity=2)
