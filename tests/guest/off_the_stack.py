"""Twice does each thing that the user is told of. With an argument, it then stays alive.

The kernel has 198.19.0.1, and a route to the stack's address that leads nowhere.
"""

import contextlib
import signal
import socket
import sys

KERNEL, STACK = "198.19.0.1", "198.18.0.1"
IP_MINTTL = 21

for _ in range(2):
    with socket.socket() as guarded, contextlib.suppress(OSError):
        guarded.setsockopt(socket.IPPROTO_IP, IP_MINTTL, 255)
    for host in (KERNEL, "127.0.0.1"):
        socket.create_server((host, 0)).close()
    with socket.socket() as client:
        client.bind((KERNEL, 0))
        client.setblocking(False)
        client.connect_ex((STACK, 7))

print("done", flush=True)
if sys.argv[1:]:
    signal.pause()
