"""A server that is passed its sockets.

`serve FD...` answers on each. `open ADDRESS COMMAND...` runs the command with a
listener on port 7000 as descriptors 3 and 4, bound as systemd's FreeBind does it.
`restrict HOW COMMAND...` does so with a wildcard listener that not everyone may reach.
`lend COMMAND...` lets the command inherit sockets, and checks that their flags stay.
"""

import contextlib
import ctypes
import fcntl
import os
import select
import socket
import struct
import subprocess
import sys

IP_FREEBIND, IP_MINTTL, IPV6_MINHOPCOUNT, SO_ATTACH_FILTER = 15, 21, 73, 26
CLONE_NEWNET = 0x40000000
BPF_RET = 6


def open_and_run(address, *command):
    listener = socket.socket()
    listener.setsockopt(socket.IPPROTO_IP, IP_FREEBIND, 1)
    run_with(listener, address, command)


def restrict(how, *command):
    libc, home = ctypes.CDLL(None), os.open("/proc/self/ns/net", os.O_RDONLY)
    if how == "namespace":
        assert libc.unshare(CLONE_NEWNET) == 0
    listener = socket.socket(socket.AF_INET6)
    if how == "namespace":
        assert libc.setns(home, CLONE_NEWNET) == 0
    elif how == "filter":
        drop_all = ctypes.create_string_buffer(struct.pack("HBBI", BPF_RET, 0, 0, 0))
        program = struct.pack("HP", 1, ctypes.addressof(drop_all))
        listener.setsockopt(socket.SOL_SOCKET, SO_ATTACH_FILTER, program)
    elif how == "ttl":
        listener.setsockopt(socket.IPPROTO_IP, IP_MINTTL, 255)
    elif how == "hops":
        listener.setsockopt(socket.IPPROTO_IPV6, IPV6_MINHOPCOUNT, 255)
    run_with(listener, "::", command)


def lend(*command):
    datagrams = socket.socket(type=socket.SOCK_DGRAM)
    datagrams.bind(("", 7000))
    with datagrams, socket.create_server(("", 7000)) as listener:
        fds = [listener.fileno(), datagrams.fileno()]
        subprocess.run(command, pass_fds=fds, check=True)
        assert [fcntl.fcntl(fd, fcntl.F_GETFL) for fd in fds] == [os.O_RDWR] * 2


def run_with(listener, address, command):
    listener.bind((address, 7000))
    listener.listen()
    os.dup2(listener.fileno(), 4)
    os.set_inheritable(listener.fileno(), True)
    os.execvp(command[0], command)


def serve(*numbers):
    sockets = [socket.socket(fileno=int(number)) for number in numbers]
    assert all(os.get_blocking(each.fileno()) for each in sockets)
    print("serving", flush=True)
    while True:
        ready = select.select(sockets, [], [])[0][0]
        if ready.type == socket.SOCK_DGRAM:
            ready.sendto(*ready.recvfrom(5))
            continue
        with ready.accept()[0] as connection:
            connection.sendall(connection.recv(5, socket.MSG_WAITALL))


def drain():
    """Accepts from the kernel without blocking, and then serves."""
    listener = socket.socket(fileno=3)
    listener.setblocking(False)
    for _ in range(2):
        with socket.create_connection(("127.0.0.1", 7000)) as client:
            client.sendall(b"hello")
            select.select([listener], [], [])
            assert listener.accept()[0].recv(5) == b"hello"
        with contextlib.suppress(BlockingIOError):
            raise AssertionError(listener.accept())
    listener.setblocking(True)
    serve(listener.detach())


COMMANDS = {
    "open": open_and_run,
    "restrict": restrict,
    "lend": lend,
    "serve": serve,
    "drain": drain,
}
COMMANDS[sys.argv[1]](*sys.argv[2:])
