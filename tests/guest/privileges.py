"""Servers that give something up before they have a client. Each greets one client on port 7000."""

import os
import socket
import subprocess
import sys

NOBODY = 65534
LOSSES = {
    "setuid": lambda: os.setuid(NOBODY),
    "seteuid": lambda: os.seteuid(NOBODY),
    "setreuid": lambda: os.setreuid(NOBODY, NOBODY),
    "setresuid": lambda: os.setresuid(NOBODY, NOBODY, NOBODY),
    "chroot": lambda: os.chroot("empty"),
}
GREET_PASSED = """
import os, socket, sys
_, [client], _, _ = socket.recv_fds(socket.socket(fileno=int(sys.argv[1])), 1, 1)
os.write(client, b"hello")
"""


def pass_to_worker_without_environment(listener):
    ours, theirs = socket.socketpair()
    # A program that cannot be passed a session gets only what it was given.
    assert subprocess.check_output(["/usr/bin/env"], env={}, stdin=theirs) == b""
    command = [sys.executable, "-c", GREET_PASSED, str(theirs.fileno())]
    worker = subprocess.Popen(command, env={}, pass_fds=[theirs.fileno()])
    client, _ = listener.accept()
    socket.send_fds(ours, [b"."], [client.fileno()])
    assert worker.wait() == 0


if sys.argv[1] == "environment":
    pass_to_worker_without_environment(socket.create_server(("", 7000)))
else:
    LOSSES[sys.argv[1]]()
    socket.create_server(("", 7000)).accept()[0].sendall(b"hello")
