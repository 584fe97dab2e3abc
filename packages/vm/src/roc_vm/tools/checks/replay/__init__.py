"""Runs a checked launch again, to tell whether its *suspects* can change what it does.

A suspect is a finding that only gives some lanes an arbitrary value or path: a read of LDS that races or is out of
range, a load from an unset address, or a divergent branch on an unset value. Correct code does these in lanes that have
no item, or to read ahead, and drops what comes of it.

The first run can't tell, since a read may prove to race only long after its value has moved on. The replay knows the
races beforehand, and gives those reads unset bits. It also follows unset bits in EXEC, which would slow every launch.
It writes only to copies of memory, so nothing outside can see it.
"""
