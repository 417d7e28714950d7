"""Sends BYTES to HOST:PORT, waits until the peer has them all, and prints TCP_INFO's fields."""

import socket
import struct
import sys

# Where they are in Linux's `struct tcp_info`.
OFFSETS = {"mss": 16, "rtt": 68, "cwnd": 80, "retransmits": 100}

host, port = sys.argv[1].split(":")
with socket.create_connection((host, int(port))) as connection:
    connection.sendall(bytes(int(sys.argv[2])))
    connection.shutdown(socket.SHUT_WR)
    assert connection.recv(1) == b"."
    info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 104)
for name, offset in OFFSETS.items():
    print(name, *struct.unpack_from("I", info, offset))
