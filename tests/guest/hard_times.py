"""Programs that are many, asleep, stopped or killed. Usage: hard_times.py SCENE ADDRESS [NUMBER]

Each talks to itself at ADDRESS, and fails by an exception.
"""

import os
import random
import resource
import select
import signal
import socket
import sys
import threading
import time

ADDRESS = sys.argv[2]
NUMBER = int(sys.argv[3]) if len(sys.argv) > 3 else 0


def listen(port=0):
    return socket.create_server((ADDRESS, port), backlog=4096)


def pair(listener):
    client = socket.create_connection(listener.getsockname())
    return client, listener.accept()[0]


def in_child(work):
    pid = os.fork()
    if pid == 0:
        try:
            work()
            os._exit(0)
        finally:
            os._exit(1)
    return pid


def wait_for_test(word):
    """Prints the word, and waits for SIGUSR1."""
    print(word, flush=True)
    signal.sigwait([signal.SIGUSR1])


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def threads_asleep():
    def state(thread):
        with open(f"/proc/self/task/{thread}/stat") as stat:
            return stat.read().rsplit(") ", 1)[1][0]

    return sum(state(thread) == "S" for thread in os.listdir("/proc/self/task"))


def start_threads(work):
    threading.stack_size(1 << 17)
    for index in range(NUMBER):
        threading.Thread(target=work, args=[index], daemon=True).start()
    wait_until(lambda: threads_asleep() >= NUMBER)


def wake_ups():
    return resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw


def children():
    """Each child has a connection and an epoll instance of its own."""
    listener, clients = listen(), []

    def echo(served):
        listener.close()
        with select.epoll() as watched:
            watched.register(served, select.EPOLLIN)
            served.send(b"ready")
            watched.poll()
        served.send(served.recv(1))

    for _ in range(NUMBER):
        client, served = pair(listener)
        in_child(lambda served=served: echo(served))
        served.close()
        assert client.recv(5) == b"ready"
        clients.append(client)
    for client in clients:
        client.send(b"x")
        assert client.recv(1) == b"x"
    assert all(os.wait()[1] == 0 for _ in clients)
    assert all(client.recv(1) == b"" for client in clients)


def listeners():
    every = [listen() for _ in range(NUMBER)]
    clients = [socket.create_connection(it.getsockname()) for it in every]
    for listener, client in zip(every, clients, strict=True):
        with listener.accept()[0] as served:
            served.send(b"x")
        assert client.recv(1) == b"x"


def sleepers():
    """Threads in poll and in recv sleep without waking, and each still hears its own connection."""
    listener = listen()
    pairs = [pair(listener) for _ in range(NUMBER)]

    def echo(index):
        served = pairs[index][1]
        if index % 2:
            watched = select.poll()
            watched.register(served, select.POLLIN)
            watched.poll()
        served.send(served.recv(1))

    def is_quiet():
        before = wake_ups()
        time.sleep(0.6)
        return wake_ups() - before < NUMBER / 10

    start_threads(echo)
    wait_until(is_quiet)
    for client, _ in pairs:
        client.send(b"x")
        assert client.recv(1) == b"x"


def herds():
    """Prints the wake-ups for each request to a pool of threads."""
    listener, watched = listen(), select.epoll()
    client, served = pair(listener)
    once = select.EPOLLIN | select.EPOLLONESHOT
    watched.register(served, once)
    datagrams, sender = (socket.socket(type=socket.SOCK_DGRAM) for _ in range(2))
    datagrams.bind((ADDRESS, 0))
    wildcard = socket.create_server(("", 0))

    def on_event(_):
        while watched.poll(-1, 1):
            served.send(served.recv(1))
            watched.modify(served, once)

    def on_connection(listener):
        while True:
            listener.accept()[0].close()

    def on_datagram(_):
        while True:
            datagrams.sendto(*datagrams.recvfrom(1))

    def visit(listener):
        with socket.create_connection((ADDRESS, listener.getsockname()[1])) as visitor:
            visitor.recv(1)

    for work, request in [
        (on_event, lambda: (client.send(b"x"), client.recv(1))),
        (lambda _: on_connection(listener), lambda: visit(listener)),
        (lambda _: on_connection(wildcard), lambda: visit(wildcard)),
        (on_datagram, lambda: (sender.sendto(b"x", datagrams.getsockname()), sender.recv(1))),
    ]:
        start_threads(work)
        wait_until(lambda: threads_asleep() >= threading.active_count() - 1)
        before = wake_ups()
        for _ in range(200):
            request()
            time.sleep(0.001)
        print((wake_ups() - before) // 200, flush=True)


def beside_stopped_daemon():
    listener, closed = listen(), listen()
    ours, theirs = socket.socketpair()
    wait_for_test("listening")
    assert select.select([listener, ours], [], [], 0.05) == ([], [], [])
    closed.close()

    def child():
        theirs.send(b"forked")
        listener.accept()[0].send(b"hello")

    in_child(child)
    assert ours.recv(6) == b"forked"
    address = listener.getsockname()
    listener.close()
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.alarm(1)
    try:
        listen()
    except KeyboardInterrupt:
        print("interrupted", flush=True)
    try:
        listen()
    except TimeoutError:
        wait_for_test("timed out")
    assert socket.create_connection(address).recv(5) == b"hello"


def busy_moment():
    """Leaves one connection with unread data, which must outlast the daemon."""
    listener = listen()
    pairs = [pair(listener) for _ in range(NUMBER)]
    for client, _ in pairs:
        client.sendall(b"x" * 500_000)
    for _, served in pairs:
        served.recv(500_000, socket.MSG_PEEK | socket.MSG_WAITALL)
    wait_for_test("full")
    kept = pairs.pop()[1]
    for both in pairs:
        for end in both:
            end.close()
    wait_for_test("closed")
    assert kept.recv(500_000, socket.MSG_WAITALL) == b"x" * 500_000


def storm():
    """Workers that fork, stall, and are stopped and killed at any instruction."""
    listener, chance, workers = listen(), random.Random(NUMBER), []
    listener.setblocking(False)

    def work(chance):
        held, watched, block = [], select.epoll(), bytes(1 << 20)
        while True:
            try:
                match chance.randrange(8):
                    case 0 | 1:
                        held.append(socket.socket())
                        held[-1].setblocking(False)
                        held[-1].connect_ex(listener.getsockname())
                    case 2 | 3:
                        held.append(listener.accept()[0])
                        held[-1].setblocking(False)
                        watched.register(held[-1], select.EPOLLIN)
                    case 4 if held:
                        chance.choice(held).send(block)
                    case 5 if held:
                        chance.choice(held).recv(1 << 20)
                    case 6 if held:
                        held.pop(chance.randrange(len(held))).close()
                    case 7 if chance.randrange(50) == 0:
                        in_child(lambda: watched.poll(0.002))
            except OSError:
                pass

    wait_for_test("calm")
    for _ in range(400):
        if len(workers) < 4:
            own = random.Random(chance.random())
            workers.append(in_child(lambda own=own: work(own)))
        time.sleep(chance.random() / 200)
        victim = chance.choice(workers)
        chosen = chance.choice([signal.SIGSTOP, signal.SIGCONT, signal.SIGKILL])
        os.kill(victim, chosen)
        if chosen == signal.SIGKILL:
            workers.remove(victim)
    for worker in workers:
        os.kill(worker, signal.SIGKILL)
    listener.close()
    listener = listen()
    wait_for_test("over")
    client, served = pair(listener)
    client.sendall(bytes(100_000))
    assert len(served.recv(100_000, socket.MSG_WAITALL)) == 100_000


signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
resource.setrlimit(resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE)[1:] * 2)
globals()[sys.argv[1]]()
sys.stdout.flush()
os._exit(0)
