"""Watches the processes that run a suite."""

import time

import psutil

from tests.support.command import KERNELS

# The origin never escapes, so the kernel takes all of its steps: minutes of them.
ENDLESS = f"""
version = 1
file = '{KERNELS / "mandelbrot.gfx942.hsaco"}'
args = ["out:u32:8x8", 4000000000]
"""


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found


def has_ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def busy_child(parent):
    """Return a child once it has worked for long enough to be past its start-up."""
    return wait_for(lambda: next((each for each in parent.children() if each.cpu_times().user > 1), None))
