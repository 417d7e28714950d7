"""Goes into the background, and takes 5% of its CPU's time at real-time priority.

The priority makes the share the same on a busy machine as on an idle one. All copies follow one clock, so
that they take their CPUs at the same moments.
"""

import os
import sys
import time

PERIOD = 0.011
SHARE = 0.05

try:
    os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
except PermissionError:
    sys.exit("take_cpu.py may not have real-time priority: run it as root")
if os.fork() == 0:
    while True:
        phase = time.monotonic() % PERIOD
        if phase >= SHARE * PERIOD:
            time.sleep(PERIOD - phase)
