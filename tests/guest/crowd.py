"""Many connections in one process. Each role prints the stages that it reaches, and waits for
SIGUSR1 where a test has to look or act in between.

  serve ADDRESS PORT COUNT [BACKLOG]   Echo, and end once COUNT connections have. With BACKLOG,
                                       accept nothing until signalled.
  hold ADDRESS PORT COUNT              Connect; wait; send and check an echo; wait; close.
  visit ADDRESS PORT COUNT [SOURCE]    Connect, check an echo and close, one at a time, from ports
                                       that count up from SOURCE if it is given.
  places ADDRESS PORT COUNT            Tell each connection its place in the accept queue.
  queue ADDRESS PORT COUNT             Connect one after another, and check those places.
"""

import resource
import select
import signal
import socket
import sys

MESSAGE = bytes(range(256)) * 4
# Under the backlog: a connection that overflows it with a SYN cookie is unknown until it speaks.
DIALLED_AT_ONCE = 2000


def reach(stage, then_wait=False):
    print(stage, flush=True)
    if then_wait:
        signal.sigwait([signal.SIGUSR1])


def serve(address, count, backlog=None):
    listener = socket.create_server(address, backlog=backlog or 4096)
    reach("listening", then_wait=backlog is not None)
    poller, connections = select.epoll(), {}
    poller.register(listener, select.EPOLLIN)
    while count:
        for fd, _ in poller.poll():
            if fd == listener.fileno():
                connection, _ = listener.accept()
                connections[connection.fileno()] = connection
                poller.register(connection, select.EPOLLIN)
                continue
            try:
                heard = connections[fd].recv(1 << 16)
            except ConnectionResetError:
                heard = b""
            if heard:
                connections[fd].sendall(heard)
            else:
                connections.pop(fd).close()
                count -= 1


def check_echo(connection):
    assert connection.recv(len(MESSAGE), socket.MSG_WAITALL) == MESSAGE


def hold(address, count):
    connections = [socket.socket() for _ in range(count)]
    for number, connection in enumerate(connections, start=1):
        connection.setblocking(False)
        connection.connect_ex(address)
        connection.setblocking(True)
        if number % DIALLED_AT_ONCE == 0:
            connection.sendall(MESSAGE)
            check_echo(connection)
    reach("dialled", then_wait=True)
    for connection in connections:
        connection.sendall(MESSAGE)
    reach("sent")
    for connection in connections:
        check_echo(connection)
    reach("echoed", then_wait=True)
    for connection in connections:
        connection.close()


def visit(address, count, source=None):
    for number in range(count):
        own = ("", source + number) if source else None
        with socket.create_connection(address, source_address=own) as connection:
            connection.sendall(MESSAGE)
            check_echo(connection)


def tell_places(address, count):
    listener = socket.create_server(address, backlog=count)
    reach("listening")
    for place in range(count):
        with listener.accept()[0] as connection:
            connection.sendall(place.to_bytes(4))


def queue(address, count):
    connections = [socket.create_connection(address) for _ in range(count)]
    places = [int.from_bytes(connection.recv(4)) for connection in connections]
    assert places == list(range(count)), places


if __name__ == "__main__":
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    role, host, port, *numbers = sys.argv[1:]
    roles = {
        "serve": serve,
        "hold": hold,
        "visit": visit,
        "places": tell_places,
        "queue": queue,
    }
    roles[role]((host, int(port)), *map(int, numbers))
