"""Writes to HOST:PORT, which reads nothing, until a window probe has gone. Prints TCP_INFO's fields."""

import contextlib
import socket
import struct
import sys
import time

# Linux's fields, and from 512 on fastsock's.
FIELDS = {
    "options": ("B", 5),
    "busy_time": ("Q", 168),
    "rwnd_limited": ("Q", 176),
    "peer_window_us": ("Q", 528),
    "retransmit_timeouts": ("I", 560),
    "persist_timeouts": ("I", 564),
}


def read(name):
    kind, offset = FIELDS[name]
    return struct.unpack_from(kind, info, offset)[0]


host, port = sys.argv[1].split(":")
connection = socket.create_connection((host, int(port)))
connection.setblocking(False)
while True:
    with contextlib.suppress(BlockingIOError):
        connection.send(bytes(1 << 20))
    info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 568)
    if read("persist_timeouts"):
        break
    time.sleep(0.01)
print(
    "plain_length", len(connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 500))
)
print(*(f"{name} {read(name)}" for name in FIELDS), "done", flush=True)
time.sleep(60)
