"""A server that is passed its sockets.

`serve FD...` answers on each. `open ADDRESS COMMAND...` runs the command with a
listener on port 7000 as descriptors 3 and 4, bound as systemd's FreeBind does it.
"""

import os
import select
import socket
import sys

IP_FREEBIND = 15


def open_and_run(address, *command):
    listener = socket.socket()
    listener.setsockopt(socket.IPPROTO_IP, IP_FREEBIND, 1)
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


{"open": open_and_run, "serve": serve}[sys.argv[1]](*sys.argv[2:])
