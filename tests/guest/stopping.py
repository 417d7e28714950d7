"""A download and an idle connection, across the daemon's stop: `serve` or `fetch ADDRESS`."""

import signal
import socket
import sys

PORT = 7000
BYTES = 500_000


def serve():
    listener = socket.create_server(("", PORT))
    download, idle = listener.accept()[0], listener.accept()[0]
    download.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2 * BYTES)
    download.sendall(bytes(BYTES))
    download.close()
    print("written", flush=True)
    idle.recv(1)


def connect(address):
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16384)
    connection.connect((address, PORT))
    return connection


def read_all(connection):
    count = 0
    try:
        while data := connection.recv(1 << 16):
            count += len(data)
    except ConnectionResetError:
        return "reset"
    return f"{count} bytes"


def fetch(address):
    """Reads nothing until SIGUSR1."""
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1})
    download, idle = connect(address), connect(address)
    signal.sigwait({signal.SIGUSR1})
    print(f"download: {read_all(download)}, idle: {read_all(idle)}")


{"serve": serve, "fetch": fetch}[sys.argv[1]](*sys.argv[2:])
