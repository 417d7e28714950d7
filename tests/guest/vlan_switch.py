"""An 802.1Q switch, for kernels that are built without VLAN interfaces.

The first argument is the trunk's interface. Each further one is a VLAN's id, or 0 for untagged
frames, and gets a tap named `vlanID` as its access port.
"""

import contextlib
import fcntl
import os
import select
import socket
import struct
import sys

ALL_PROTOCOLS = 3
SOL_PACKET, PACKET_AUXDATA, TP_STATUS_VLAN_VALID = 263, 8, 0x10
TUNSETIFF, TAP_WITHOUT_HEADER = 0x400454CA, 0x1002
LONGEST_FRAME = 9100


def access_port(vlan):
    tap = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(tap, TUNSETIFF, struct.pack("16sH22x", f"vlan{vlan}".encode(), TAP_WITHOUT_HEADER))
    return tap


def from_trunk():
    # The kernel has moved the frame's tag to the auxiliary data (packet(7)).
    frame, [(_, _, auxiliary)], _, (_, _, kind, *_) = trunk.recvmsg(LONGEST_FRAME, 64)
    status, tag = struct.unpack_from("I12xH", auxiliary)
    vlan = tag & 0xFFF if status & TP_STATUS_VLAN_VALID else 0
    if kind != socket.PACKET_OUTGOING and vlan in taps:
        # A tap refuses frames until its host has set it up.
        with contextlib.suppress(OSError):
            os.write(taps[vlan], frame)


def to_trunk(vlan):
    frame = os.read(taps[vlan], LONGEST_FRAME)
    tag = struct.pack("!HH", 0x8100, vlan) if vlan else b""
    trunk.send(frame[:12] + tag + frame[12:])


trunk = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
trunk.setsockopt(SOL_PACKET, PACKET_AUXDATA, 1)
trunk.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 22)
trunk.bind((sys.argv[1], ALL_PROTOCOLS))
taps = {int(vlan): access_port(vlan) for vlan in sys.argv[2:]}
vlans = {tap: vlan for vlan, tap in taps.items()}
print("ready", flush=True)
while True:
    for source in select.select([trunk, *vlans], [], [])[0]:
        if source is trunk:
            from_trunk()
        else:
            to_trunk(vlans[source])
