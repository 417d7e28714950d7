"""Keeps sessions busy, then writes random bytes over the memory that it shares with the daemon.

Usage: scribble.py SEED
"""

import ctypes
import mmap
import os
import random
import socket
import sys

libc = ctypes.CDLL(None)
generator = random.Random(int(sys.argv[1]))

listener = socket.create_server(("127.0.0.1", 0))
sockets = [socket.create_connection(listener.getsockname()) for _ in range(16)]
sockets += [listener.accept()[0] for _ in range(12)]
for _ in range(4):
    sockets.append(socket.socket(type=socket.SOCK_DGRAM))
    sockets[-1].bind(("127.0.0.1", 0))
    sockets[-1].connect(sockets[-1].getsockname())
for each in sockets:
    each.send(bytes(40_000))

CHUNK_EXTENT = 64 * (16384 + 64)
with open("/proc/self/maps") as maps:
    spans = [line.split()[0] for line in maps if "memfd:fastsock" in line]
words = []
for span in spans:
    start, end = (int(address, 16) for address in span.split("-"))
    # The header and the tables, and none of the payload.
    if (end - start) % CHUNK_EXTENT == 0:
        continue
    resident = ctypes.create_string_buffer((end - start) // mmap.PAGESIZE)
    libc.mincore(ctypes.c_void_p(start), ctypes.c_size_t(end - start), resident)
    pages = [start + at * mmap.PAGESIZE for at, it in enumerate(resident.raw) if it & 1]
    words += [word for page in pages for word in range(page, page + mmap.PAGESIZE, 4)]
assert len(words) > 1000

# No socket call follows: the client may hang on what it now finds, but the daemon may not.
for _ in range(20 * len(words)):
    value = generator.choice(
        [generator.getrandbits(32), generator.randrange(8), 0xFFFFFFFF]
    )
    ctypes.c_uint32.from_address(generator.choice(words)).value = value
os._exit(0)
