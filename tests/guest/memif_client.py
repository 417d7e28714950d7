"""Connects to a memif server as often as told, takes its frames for a moment, and hangs up."""

import mmap
import os
import select
import socket
import struct
import sys

INIT, ADD_REGION, ADD_RING, CONNECT, DISCONNECT = 3, 4, 5, 6, 8
VERSION, COOKIE, NO_INTERRUPTS = 0x0200, 0x3E31F20, 1
LOG2_SLOTS, SLOT = 8, 2048
SLOTS = 1 << LOG2_SLOTS
HEAD, TAIL, DESCRIPTORS = 6, 64, 128
RING = DESCRIPTORS + 16 * SLOTS
SIZE = 2 * RING + SLOTS * SLOT


def session(path, is_orderly):
    region, interrupt = os.memfd_create("rings"), os.eventfd(0, os.EFD_NONBLOCK)
    os.ftruncate(region, SIZE)
    with (
        mmap.mmap(region, SIZE) as memory,
        socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as control,
    ):

        def tell(kind, body=b"", fds=()):
            socket.send_fds(control, [(struct.pack("<H", kind) + body).ljust(128, b"\0")], fds)
            return control.recv(128)

        # The first ring is the server's to send on.
        for ring in (0, RING):
            struct.pack_into("<IH", memory, ring, COOKIE, NO_INTERRUPTS)
        for slot in range(SLOTS):
            struct.pack_into(
                "<HHII", memory, DESCRIPTORS + 16 * slot, 0, 0, SLOT, 2 * RING + slot * SLOT
            )
        control.connect(path)
        control.recv(128)
        tell(INIT, struct.pack("<H", VERSION))
        tell(ADD_REGION, struct.pack("<HQ", 0, SIZE), [region])
        for to_server in (0, 1):
            tell(
                ADD_RING,
                struct.pack("<HHHIB", to_server, 0, 0, to_server * RING, LOG2_SLOTS),
                [interrupt],
            )
        tell(CONNECT)
        # Once frames flow, offer more slots and leave while the server is filling them.
        struct.pack_into("<H", memory, HEAD, 1)
        while memory[TAIL] == 0:
            assert not select.select([control], [], [], 0)[0], "the server hung up"
        struct.pack_into("<H", memory, HEAD, SLOTS)
        if not is_orderly:
            control.shutdown(socket.SHUT_WR)
            control.recv(128)
        else:
            tell(DISCONNECT)
    os.close(region)
    os.close(interrupt)


for count in range(int(sys.argv[2])):
    session(sys.argv[1], count % 2 == 0)
