"""Forks programs that use sockets in every way, and kills each at a random moment.

Usage: victims.py ADDRESS PORT COUNT. The address must echo.
"""

import os
import random
import select
import signal
import socket
import sys
import time

address, count = (sys.argv[1], int(sys.argv[2])), int(sys.argv[3])
generator = random.Random(1)


def keep_busy():
    poller = select.epoll()
    while True:
        with socket.create_server(("", 0)) as listener:
            caller = socket.create_connection(("127.0.0.1", listener.getsockname()[1]))
            remote = socket.create_connection(address)
            poller.register(remote, select.EPOLLIN)
            for connection in (caller, remote):
                connection.sendall(bytes(50_000))
            poller.poll()
            listener.accept()[0].recv(1000)
            socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", address)


def kill_some(count):
    for _ in range(count):
        if (victim := os.fork()) == 0:
            keep_busy()
        time.sleep(generator.uniform(0, 0.01))
        os.kill(victim, signal.SIGKILL)
        assert os.waitpid(victim, 0)[1] == signal.SIGKILL


# Those forked before the first socket attach by themselves; the others share this application.
kill_some(count // 2)
with socket.create_connection(address) as shared:
    kill_some(count - count // 2)
    shared.sendall(b"!")
    assert shared.recv(1) == b"!"
