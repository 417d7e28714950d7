"""Joins two interfaces, and loses, repeats and reorders TCP segments on the way.

On SIGTERM it prints how many of each.
"""

import collections
import random
import select
import signal
import socket
import sys

ALL_PROTOCOLS = 3
LOSS, REPETITION, REORDERING = 0.01, 0.02, 0.05
# A segment is held back until a few others have passed, or the link has been quiet for this long.
LONGEST_HOLD = 0.005


def attach(interface):
    port = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
    port.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 22)
    port.bind((interface, ALL_PROTOCOLS))
    return port


def report(*_):
    print(*(f"{name} {count}" for name, count in done.items()))
    sys.exit()


def carry(frame, port):
    is_tcp = frame[12:14] == b"\x08\x00" and frame[23] == socket.IPPROTO_TCP
    luck = chance.random() if is_tcp else 1
    if luck < LOSS:
        done["lost"] += 1
    elif luck < LOSS + REORDERING:
        done["reordered"] += 1
        held.append((done["carried"] + chance.randrange(1, 8), frame, port))
    else:
        done["carried"] += 1
        port.send(frame)
        if luck < LOSS + REORDERING + REPETITION:
            done["repeated"] += 1
            port.send(frame)


ports = [attach(interface) for interface in sys.argv[1:]]
chance, done, held = random.Random(1), collections.Counter(), []
signal.signal(signal.SIGTERM, report)
print("ready", flush=True)
while True:
    ready = select.select(ports, [], [], LONGEST_HOLD if held else None)[0]
    for source in ready:
        received, (_, _, kind, *_) = source.recvfrom(2048)
        if kind != socket.PACKET_OUTGOING:
            carry(received, ports[1 - ports.index(source)])
    for entry in [entry for entry in held if entry[0] <= done["carried"] or not ready]:
        held.remove(entry)
        entry[2].send(entry[1])
