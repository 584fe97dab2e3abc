"""The lock on state that a whole process shares."""

import os
import threading

shared_state = threading.RLock()
"""Held while a cache or a table that all threads share is changed, and while code is compiled.

`fork` waits for it. A child has only the thread that forked, so it could neither finish what another thread was doing,
nor take a lock that another held. There is one such lock, so that no two can be taken in the wrong order.
"""

os.register_at_fork(
    before=shared_state.acquire, after_in_parent=shared_state.release, after_in_child=shared_state.release
)
