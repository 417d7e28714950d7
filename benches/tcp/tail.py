"""`receive` answers each message with a byte. `send HOST N` times one with its last N segments marked."""

import socket
import sys
import time

PORT = 7000
SEGMENTS = 10


def receive() -> None:
    listener = socket.create_server(("", PORT))
    while True:
        with listener.accept()[0] as connection, connection.makefile("rb") as reader:
            while length := int.from_bytes(reader.read(4)):
                reader.read(length - 4)
                connection.sendall(b".")


def exchange(connection: socket.socket, message: bytes) -> float:
    start = time.perf_counter()
    connection.sendall(len(message).to_bytes(4) + message[4:])
    connection.recv(1)
    return time.perf_counter() - start


def send(host: str, marked: int) -> None:
    with socket.create_connection((host, PORT)) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        mss = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG)
        # These open the window and measure the round trip.
        for _ in range(5):
            exchange(connection, bytes(SEGMENTS * mss))
        message = bytes((SEGMENTS - marked) * mss) + b"\xff" * (marked * mss)
        print("took", 1000 * exchange(connection, message))


if sys.argv[1] == "receive":
    receive()
else:
    send(sys.argv[2], int(sys.argv[3]))
