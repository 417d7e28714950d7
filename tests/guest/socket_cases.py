"""Socket behaviour over loopback. Each case must pass on the kernel, and in strict mode."""

import array
import ctypes
import errno
import fcntl
import os
import select
import signal
import socket
import struct
import subprocess
import sys
import termios
import threading
import unittest

libc = ctypes.CDLL(None, use_errno=True)
libc.fdopen.restype = ctypes.c_void_p
SYS_CLOSE = 3
SYS_SCHED_YIELD, SYS_RECVFROM, SYS_SENDMSG, SYS_RECVMSG = 24, 45, 46, 47
IP_PKTINFO = 8
IP_RECVTTL = 12
SO_PEERNAME = 28
PATIENCE = 30


def kill_on(*calls):
    """Installs a seccomp filter that ends the process if it makes one of these system calls."""
    load_number, skip_unless, give = 0x20, 0x15, 0x06
    kill, allow = 0x80000000, 0x7FFF0000
    steps = [(load_number, 0, 0, 0)]
    for call in calls:
        steps += [(skip_unless, 0, 1, call), (give, 0, 0, kill)]
    steps.append((give, 0, 0, allow))
    code = ctypes.create_string_buffer(
        b"".join(struct.pack("HBBI", *it) for it in steps)
    )
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    no_new_privileges, set_seccomp, by_filter = 38, 22, 2
    assert libc.prctl(no_new_privileges, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0
    assert libc.prctl(set_seccomp, ctypes.c_ulong(by_filter), program) == 0


class Case(unittest.TestCase):
    def keep(self, thing):
        self.addCleanup(thing.close)
        return thing

    def listener(self):
        return self.keep(socket.create_server(("127.0.0.1", 0)))

    def pair(self):
        listener = self.listener()
        near = self.keep(socket.create_connection(listener.getsockname()))
        return near, self.keep(listener.accept()[0])

    def datagram_socket(self, family=socket.AF_INET, host="127.0.0.1"):
        bound = self.keep(socket.socket(family, socket.SOCK_DGRAM))
        bound.bind((host, 0))
        return bound

    def read_all(self, connection):
        return b"".join(iter(lambda: connection.recv(1 << 16), b""))

    def await_event(self, connection, events):
        poller = select.poll()
        poller.register(connection, events)
        [(_, ready)] = poller.poll(PATIENCE * 1000)
        return ready

    def assert_fails(self, number, call, *arguments):
        with self.assertRaises(OSError) as caught:
            call(*arguments)
        self.assertEqual(
            errno.errorcode[caught.exception.errno], errno.errorcode[number]
        )


class Connections(Case):
    def test_an_accepted_connection_works_while_another_thread_is_in_connect(self):
        listener = self.listener()
        for _ in range(300):
            with socket.socket() as near:
                caller = threading.Thread(
                    target=near.connect, args=(listener.getsockname(),)
                )
                caller.start()
                listener.accept()[0].close()
                self.assertEqual(near.recv(1), b"")
                caller.join()

    def test_shutdown_ends_an_attempt_to_connect(self):
        listener = self.keep(socket.create_server(("127.0.0.1", 0), backlog=0))
        self.keep(socket.create_connection(listener.getsockname()))
        self.await_event(listener, select.POLLIN)
        waiting = self.keep(socket.socket())
        waiting.setblocking(False)
        waiting.connect_ex(listener.getsockname())
        waiting.shutdown(socket.SHUT_RDWR)
        self.assertTrue(self.await_event(waiting, select.POLLOUT) & select.POLLERR)
        error = waiting.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        self.assertEqual(error, errno.ECONNRESET)

    def test_data_after_a_full_shutdown_draws_a_reset(self):
        near, far = self.pair()
        near.shutdown(socket.SHUT_RDWR)
        self.assertEqual(far.recv(1), b"")
        far.send(b"x")
        self.assertTrue(self.await_event(far, 0) & select.POLLERR)

    def test_a_connection_that_ended_both_ways_has_no_peer(self):
        near, far = self.pair()
        peer = near.getsockopt(socket.SOL_SOCKET, SO_PEERNAME, 16)
        self.assertEqual(struct.unpack_from("!H", peer, 2)[0], far.getsockname()[1])
        near.shutdown(socket.SHUT_WR)
        self.assertEqual(far.recv(1), b"")
        far.shutdown(socket.SHUT_WR)
        self.assertEqual(near.recv(1), b"")
        self.assert_fails(errno.ENOTCONN, near.getpeername)

    def test_a_refused_socket_can_try_again(self):
        target = self.keep(socket.socket())
        target.bind(("127.0.0.1", 0))
        client = self.keep(socket.socket())
        self.assert_fails(errno.ECONNREFUSED, client.connect, target.getsockname())
        target.listen()
        client.connect(target.getsockname())
        self.assertEqual(
            self.keep(target.accept()[0]).getpeername(), client.getsockname()
        )

    def test_shutting_a_listener_down_wakes_accept_and_resets_the_queue(self):
        listener = self.listener()
        address = listener.getsockname()
        queued = self.keep(socket.create_connection(address))
        self.await_event(listener, select.POLLIN)
        listener.shutdown(socket.SHUT_RDWR)
        self.assert_fails(errno.EINVAL, listener.accept)
        self.assert_fails(errno.ECONNRESET, queued.recv, 1)
        self.assert_fails(errno.ECONNREFUSED, socket.create_connection, address)

    def test_data_before_a_reset_is_read_and_the_error_comes_once(self):
        near, far = self.pair()
        far.sendall(b"last words")
        self.await_event(near, select.POLLIN)
        far.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        far.close()
        self.await_event(near, 0)
        self.assertEqual(near.recv(100), b"last words")
        self.assert_fails(errno.ECONNRESET, near.recv, 1)
        self.assertEqual(near.recv(1), b"")
        self.assert_fails(errno.EPIPE, near.send, b"x")

    def test_the_low_water_mark_holds_readiness_back(self):
        near, far = self.pair()
        near.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, 4)
        far.sendall(b"abc")
        while struct.unpack("i", fcntl.ioctl(near, termios.FIONREAD, bytes(4))) != (3,):
            os.sched_yield()
        self.assertEqual(select.select([near], [], [], 0)[0], [])
        far.sendall(b"d")
        self.assertEqual(self.await_event(near, select.POLLIN), select.POLLIN)

    def test_truncating_discards_stream_bytes(self):
        near, far = self.pair()
        far.sendall(b"skip-keep")
        self.assertEqual(libc.recv(near.fileno(), None, 5, socket.MSG_TRUNC), 5)
        self.assertEqual(near.recv(10), b"keep")

    def test_closing_by_system_call_number_closes(self):
        near, far = self.pair()
        self.assertEqual(libc.syscall(SYS_CLOSE, far.detach()), 0)
        self.assertEqual(near.recv(1), b"")

    def test_splice_moves_a_long_stream_both_ways(self):
        (source, inward), (outward, sink) = self.pair(), self.pair()
        data = os.urandom(3 << 20)
        out_of_pipe, into_pipe = os.pipe()
        self.addCleanup(os.closerange, out_of_pipe, into_pipe + 1)

        def relay():
            while count := os.splice(inward.fileno(), into_pipe, 1 << 20):
                while count:
                    count -= os.splice(out_of_pipe, outward.fileno(), count)
            outward.close()

        threading.Thread(target=relay).start()
        threading.Thread(target=lambda: (source.sendall(data), source.close())).start()
        self.assertTrue(self.read_all(sink) == data)


class Streams(Case):
    def heard_from_child(self, action):
        """What `action(fd, stdout)` sends from a fork, in which `stdout()` is C's variable."""
        near, far = self.pair()
        if (child := os.fork()) == 0:
            action(far.fileno(), lambda: ctypes.c_void_p.in_dll(libc, "stdout"))
            os._exit(0)
        far.close()
        self.assertEqual(os.waitpid(child, 0), (child, 0))
        return self.read_all(near)

    def test_stdout_keeps_its_buffering_and_its_bytes_when_it_becomes_a_socket(self):
        def unbuffered(fd, stdout):
            libc.setvbuf(stdout(), None, 2, 0)
            os.dup2(fd, 1)
            libc.printf(b"at once")

        def early(fd, stdout):
            libc.printf(b"early")
            os.close(1)
            fcntl.fcntl(fd, fcntl.F_DUPFD, 1)
            libc.fflush(stdout())

        self.assertEqual(self.heard_from_child(unbuffered), b"at once")
        self.assertEqual(self.heard_from_child(early), b"early")

    def test_a_stream_on_a_socket_can_be_reopened_on_a_file(self):
        near, far = self.pair()
        stream = ctypes.c_void_p(libc.fdopen(far.detach(), b"w"))
        libc.fputs(b"last", stream)
        self.assertNotEqual(libc.freopen(__file__.encode(), b"r", stream), 0)
        self.assertEqual(self.read_all(near), b"last")
        self.assertEqual(libc.fgetc(stream), ord('"'))
        self.assertEqual(libc.fclose(stream), 0)

    def test_a_terminal_takes_the_place_of_a_socket(self):
        def on_terminal(fd, _):
            os.dup2(fd, 0)
            child, _terminal = os.forkpty()
            if child == 0:
                os.write(0, b"for the terminal")
            else:
                os.waitpid(child, 0)

        self.assertEqual(self.heard_from_child(on_terminal), b"")

    def test_dprintf_takes_registers_floats_and_stack_arguments(self):
        near, far = self.pair()
        numbers = [1, 2, 3, 4, 5, 6]
        libc.dprintf(
            far.fileno(), b"%s %.1f" + b" %d" * 6, b"go", ctypes.c_double(2.5), *numbers
        )
        far.close()
        self.assertEqual(self.read_all(near), b"go 2.5 1 2 3 4 5 6")

    def test_a_stream_flushes_and_closes_its_socket(self):
        near, far = self.pair()
        stream = ctypes.c_void_p(libc.fdopen(far.detach(), b"w"))
        libc.fputs(b"buffered", stream)
        self.assertEqual(libc.fclose(stream), 0)
        self.assertEqual(self.read_all(near), b"buffered")

    def test_bash_redirects_builtins_and_programs_to_a_connection(self):
        listener = self.listener()
        script = "exec 3<>/dev/tcp/127.0.0.1/$0; echo one >&3; seq 2 3 >&3; echo local"
        port = str(listener.getsockname()[1])
        self.assertEqual(
            subprocess.check_output(["bash", "-c", script, port]), b"local\n"
        )
        self.assertEqual(self.read_all(self.keep(listener.accept()[0])), b"one\n2\n3\n")


class Processes(Case):
    def test_a_subprocess_with_no_environment_uses_a_socket_as_its_streams(self):
        near, far = self.pair()
        child = subprocess.Popen(["/usr/bin/sort"], stdin=far, stdout=far, env={})
        far.close()
        near.sendall(b"b\na\n")
        near.shutdown(socket.SHUT_WR)
        self.assertEqual(self.read_all(near), b"a\nb\n")
        self.assertEqual(child.wait(), 0)

    def test_spawn_actions_hand_over_a_close_on_exec_socket(self):
        near, far = self.pair()
        actions = [(os.POSIX_SPAWN_DUP2, far.fileno(), 1)]
        child = os.posix_spawn(
            "/usr/bin/echo", ["echo", "hello"], {}, file_actions=actions
        )
        self.assertEqual(os.waitpid(child, 0), (child, 0))
        far.sendall(b"again")
        far.close()
        self.assertEqual(self.read_all(near), b"hello\nagain")

    def test_a_long_argument_list_reaches_execle(self):
        near, far = self.pair()
        if (child := os.fork()) == 0:
            os.dup2(far.fileno(), 1)
            words = [b"sh", b"-c", b'echo "$* $LAST"', b"sh", b"1", b"2", b"3", b"4"]
            libc.execle(
                b"/bin/sh", *words, None, (ctypes.c_char_p * 2)(b"LAST=5", None)
            )
            os._exit(1)
        far.close()
        self.assertEqual(self.read_all(near), b"1 2 3 4 5\n")
        self.assertEqual(os.waitpid(child, 0), (child, 0))

    def test_a_listener_in_flight_to_another_program_stays_open(self):
        listener = self.listener()
        ours, theirs = map(self.keep, socket.socketpair())
        client = self.keep(socket.create_connection(listener.getsockname()))
        socket.send_fds(ours, [b"."], [listener.fileno()])
        listener.close()
        serve = (
            "import socket; [fd] = socket.recv_fds(socket.socket(fileno=0), 1, 1)[1];"
            "socket.socket(fileno=fd).accept()[0].sendall(b'served')"
        )
        subprocess.run(
            [sys.executable, "-W", "ignore", "-c", serve], stdin=theirs, check=True
        )
        self.assertEqual(self.read_all(client), b"served")

    def test_closing_every_other_descriptor_spares_a_socket(self):
        near, far = self.pair()
        if (child := os.fork()) == 0:
            os.dup2(far.fileno(), 3)
            libc.closefrom(4)
            for fd in range(4, 1024):
                os.dup2(0, fd) if fd > 900 else libc.close(fd)
            select.select([3], [], [])
            os._exit(os.write(3, os.read(3, 10)) != 4)
        far.close()
        near.sendall(b"echo")
        self.assertEqual(self.read_all(near), b"echo")
        self.assertEqual(os.waitpid(child, 0), (child, 0))

    def test_a_writer_killed_in_mid_write_leaves_the_socket_usable(self):
        near, far = self.pair()
        for _ in range(20):
            if (child := os.fork()) == 0:
                while True:
                    far.send(bytes(1 << 20))
            near.recv(4 << 20, socket.MSG_WAITALL)
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
        threading.Thread(target=lambda: (far.sendall(b"end"), far.close())).start()
        self.assertEqual(self.read_all(near).lstrip(b"\0"), b"end")


class Waiting(Case):
    def test_a_program_can_wait_under_a_narrow_seccomp_filter(self):
        near, far = self.pair()
        if (child := os.fork()) == 0:
            kill_on(SYS_SCHED_YIELD, SYS_RECVFROM, SYS_SENDMSG, SYS_RECVMSG)
            for _ in range(100):
                select.select([far], [], [])
                os.write(far.fileno(), os.read(far.fileno(), 1))
            os._exit(0)
        far.close()
        for _ in range(100):
            near.send(b"x")
            self.assertEqual(near.recv(1), b"x")
        self.assertEqual(os.waitpid(child, 0), (child, 0))

    def test_a_registration_outlives_its_descriptor_while_a_copy_is_open(self):
        near, far = self.pair()
        poller, number = self.keep(select.epoll()), near.fileno()
        poller.register(number, select.EPOLLIN)
        copy = self.keep(near.dup())
        near.close()
        far.sendall(b"x")
        self.assertEqual(poller.poll(PATIENCE), [(number, select.EPOLLIN)])
        copy.close()
        self.assertEqual(poller.poll(0), [])

    def test_hundreds_of_instances_and_their_successors_keep_apart(self):
        near, far = self.pair()
        far.sendall(b"x")
        self.await_event(near, select.POLLIN)
        for _ in range(2):
            pollers = [self.keep(select.epoll()) for _ in range(300)]
            events = [select.EPOLLIN, select.EPOLLOUT] * 150
            for poller, wanted in zip(pollers, events):
                poller.register(far, 0)
                self.assert_fails(errno.ENOENT, poller.modify, near, wanted)
                poller.register(near, 0)
                poller.modify(near, wanted)
            for poller, wanted in zip(pollers, events):
                self.assertEqual(poller.poll(0), [(near.fileno(), wanted)])
                poller.close()

    def test_an_edge_triggered_instance_inside_another_reports_each_event_once(self):
        near, far = self.pair()
        inner, outer = self.keep(select.epoll()), self.keep(select.epoll())
        inner.register(near, select.EPOLLIN)
        outer.register(inner, select.EPOLLIN | select.EPOLLET)
        ready = [(inner.fileno(), select.EPOLLIN)]
        for _ in range(2):
            far.sendall(b"x")
            self.assertEqual(outer.poll(PATIENCE), ready)
            self.assertEqual(outer.poll(0), [])
            self.assertEqual(inner.poll(0), [(near.fileno(), select.EPOLLIN)])
        inner.modify(near, select.EPOLLIN | select.EPOLLONESHOT)
        for _ in range(2):
            outer.poll(0)
            self.assertEqual(len(inner.poll(0)), 1)
            inner.modify(near, select.EPOLLIN | select.EPOLLONESHOT)
            self.assertEqual(outer.poll(0), ready)

    def test_a_small_batch_starves_nobody(self):
        poller = self.keep(select.epoll())
        ready = [*self.pair(), *self.pair(), *map(self.keep, socket.socketpair())]
        for member in ready:
            poller.register(member, select.EPOLLOUT)
        seen = {fd for _ in range(2 * len(ready)) for fd, _ in poller.poll(0, 1)}
        self.assertEqual(seen, {member.fileno() for member in ready})

    def test_a_socket_registered_before_it_connects_is_reported(self):
        listener, client = self.listener(), self.keep(socket.socket())
        poller = self.keep(select.epoll())
        poller.register(client, select.EPOLLIN | select.EPOLLET)
        client.connect(listener.getsockname())
        self.keep(listener.accept()[0]).sendall(b"x")
        self.assertEqual(poller.poll(PATIENCE), [(client.fileno(), select.EPOLLIN)])

    def test_every_signal_is_handled_while_calls_are_made(self):
        near, far = self.pair()
        wanted, handled = 300, []
        self.addCleanup(signal.signal, signal.SIGUSR1, signal.SIG_DFL)
        signal.signal(signal.SIGUSR1, lambda *_: (handled.append(1), near.send(b".")))
        parent = os.getpid()
        if (child := os.fork()) == 0:
            for _ in range(wanted):
                os.kill(parent, signal.SIGUSR1)
                far.recv(1)
            os._exit(0)
        while len(handled) < wanted:
            select.select([near], [near], [], 0)
        self.assertEqual(os.waitpid(child, 0), (child, 0))


class Datagrams(Case):
    def marks_heard(self, receiver):
        _, control, _, _ = receiver.recvmsg(1, 100)
        return [data[0] for _, _, data in control]

    def marks_receiver(self):
        receiver = self.datagram_socket()
        for option in (IP_RECVTTL, socket.IP_RECVTOS):
            receiver.setsockopt(0, option, 1)
        return receiver

    def test_each_datagram_goes_under_the_options_and_port_of_its_own_call(self):
        receiver = self.marks_receiver()
        sender, ports = self.keep(socket.socket(type=socket.SOCK_DGRAM)), []
        for ttl in range(1, 41):
            sender.connect(receiver.getsockname())
            ports.append(sender.getsockname()[1])
            sender.setsockopt(0, socket.IP_TTL, ttl)
            sender.send(b"x")
            libc.connect(sender.fileno(), bytes(16), 16)
        for ttl, port in enumerate(ports, 1):
            self.assertEqual(receiver.recvfrom(1, socket.MSG_PEEK)[1][1], port)
            self.assertEqual(self.marks_heard(receiver), [ttl, 0])

    def test_marks_are_those_of_the_packets_family_or_of_its_message(self):
        receiver, sender = (
            self.marks_receiver(),
            self.datagram_socket(socket.AF_INET6, "::"),
        )
        sender.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_UNICAST_HOPS, 9)
        sender.setsockopt(0, socket.IP_TTL, 5)
        sender.setsockopt(0, socket.IP_TOS, 0x20)
        to = ("::ffff:127.0.0.1", receiver.getsockname()[1])
        sender.sendto(b"x", to)
        self.assertEqual(self.marks_heard(receiver), [5, 0x20])
        sender.sendmsg([b"x"], [(0, socket.IP_TOS, bytes(4))], 0, to)
        self.assertEqual(self.marks_heard(receiver), [5, 0])

    def test_a_datagram_from_an_impossible_source_is_refused(self):
        receiver, sender = self.datagram_socket(), self.datagram_socket(host="0.0.0.0")
        to = receiver.getsockname()
        for interface, source, error in (
            (0, "198.19.9.9", errno.ENETUNREACH),
            (9999, "0.0.0.0", errno.ENODEV),
        ):
            info = struct.pack("i4s4s", interface, socket.inet_aton(source), bytes(4))
            self.assert_fails(
                error, sender.sendmsg, [b"x"], [(0, IP_PKTINFO, info)], 0, to
            )
        other = self.datagram_socket(socket.AF_INET6, "::1")
        self.assert_fails(
            errno.ENETUNREACH, other.sendto, b"x", ("::ffff:127.0.0.1", to[1])
        )

    def test_an_empty_writev_sends_nothing(self):
        receiver, sender = self.datagram_socket(), self.datagram_socket()
        sender.connect(receiver.getsockname())
        os.writev(sender.fileno(), [b""])
        sender.send(b"x")
        self.assertEqual(receiver.recv(1), b"x")

    def test_control_messages_go_out_and_come_in(self):
        sender, receiver = self.datagram_socket(host=""), self.datagram_socket(host="")
        for option in (IP_PKTINFO, socket.IP_RECVTOS):
            receiver.setsockopt(socket.IPPROTO_IP, option, 1)
        source = struct.pack("i4s4s", 0, socket.inet_aton("127.0.0.9"), bytes(4))
        control = [
            (0, IP_PKTINFO, source),
            (0, socket.IP_TOS, array.array("i", [0x20])),
        ]
        sender.sendmsg([b"x"], control, 0, ("127.0.0.7", receiver.getsockname()[1]))
        _, [(_, _, info), (_, _, tos)], flags, (host, _) = receiver.recvmsg(1, 100)
        destination = socket.inet_ntoa(info[8:])
        self.assertEqual(
            (host, destination, tos, flags), ("127.0.0.9", "127.0.0.7", b"\x20", 0)
        )

    def test_rfc_2292s_control_messages_go_out_and_come_in(self):
        ipv6, packet_info, hop_limit = socket.IPPROTO_IPV6, 2, 8
        sender, receiver = (self.datagram_socket(socket.AF_INET6, "::1") for _ in range(2))
        for option in (packet_info, hop_limit):
            receiver.setsockopt(ipv6, option, 1)
        info = socket.inet_pton(socket.AF_INET6, "::1") + struct.pack("i", 1)
        control = [(ipv6, packet_info, info), (ipv6, hop_limit, struct.pack("i", 7))]
        sender.sendmsg([b"x"], control, 0, receiver.getsockname())
        self.assertEqual(receiver.recvmsg(1, 100)[1], control)

    def test_a_dual_stack_socket_answers_both_families(self):
        server = self.datagram_socket(socket.AF_INET6, "::")
        for family, host, seen_as in (
            (socket.AF_INET, "127.0.0.1", "::ffff:127.0.0.1"),
            (socket.AF_INET6, "::1", "::1"),
        ):
            client = self.datagram_socket(family, host)
            client.sendto(b"ping", (host, server.getsockname()[1]))
            _, sender = server.recvfrom(10)
            self.assertEqual(sender[0], seen_as)
            server.sendto(b"pong", sender)
            self.assertEqual(client.recv(10), b"pong")

    def test_datagrams_sent_just_before_close_arrive(self):
        sender, receiver = self.datagram_socket(), self.datagram_socket()
        for number in range(50):
            sender.sendto(bytes([number]), receiver.getsockname())
        sender.close()
        self.assertEqual([receiver.recv(1)[0] for _ in range(50)], list(range(50)))

    def test_a_port_passes_to_its_successor_amid_many_closes(self):
        # The stack serves a few sockets in a turn, so a bind could overtake a close.
        for _ in range(20):
            successor = self.keep(socket.socket(socket.AF_INET, socket.SOCK_DGRAM))
            sender = self.datagram_socket()
            crowd = [self.datagram_socket() for _ in range(200)]
            address = crowd[-1].getsockname()
            for member in crowd:
                member.close()
            successor.bind(address)
            sender.sendto(b"for the successor", address)
            successor.settimeout(PATIENCE)
            self.assertEqual(successor.recv(20), b"for the successor")

    def test_connecting_elsewhere_does_not_lose_what_was_sent(self):
        first, second, sender = (self.datagram_socket() for _ in range(3))
        for receiver in (first, second):
            sender.connect(receiver.getsockname())
            sender.send(str(receiver.fileno()).encode())
        for receiver in (first, second):
            self.assertEqual(int(receiver.recv(10)), receiver.fileno())


if __name__ == "__main__":
    unittest.main(verbosity=2)
