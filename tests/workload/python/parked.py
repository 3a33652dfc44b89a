"""Threads that wait in many ways, and Python's own account of their stacks.

It prints that account as one line of JSON. A line of input then has each thread wake, and wait again
at the same place.
"""

import asyncio
import ctypes
import json
import os
import queue
import sys
import threading
import time

gates = []
arrivals = threading.Semaphore(0)


def park():
    gate = threading.Lock()
    gate.acquire()
    gates.append(gate)
    while True:
        arrivals.release()
        gate.acquire()


def generator():
    yield park()


def in_generator():
    return sorted([1], key=lambda _: [item for item in generator()])


async def coroutine():
    park()


def in_coroutine():
    asyncio.run(coroutine())


class Slow:
    def __init__(self, parks):
        if parks:
            park()


def in_constructor():
    # From 3.13 on, a call that is hot puts a hidden frame under `__init__`.
    for turn in range(100):
        Slow(turn == 99)


def compare(left, right):
    park()


def in_callback():
    function = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(compare)
    ctypes.CDLL(None).bsearch(b"a", b"b", ctypes.c_size_t(1), ctypes.c_size_t(1), function)


def größe():
    等待()


def 等待():
    park()


def recurse(depth=300):
    return recurse(depth - 1) if depth else park()


def in_queue():
    queue.Queue().get()


# Its lines are far apart and run backwards, and its table is more than the probe copies.
source = "def far():\n" + "    a = len('') + len('')\n" * 9000 + "\n" * 700
exec(compile(source + "    str(\n" + "\n" * 300 + "        park())", "far 🐍.py", "exec"))


def is_asleep(thread):
    with open(f"/proc/self/task/{thread.native_id}/stat") as stat:
        return stat.read().rpartition(") ")[2].startswith("S")


def settle():
    """A thread that only waits for the GIL wakes every 5 ms, and has it while this one sleeps."""
    for _ in parkers:
        arrivals.acquire()
    for _ in range(3):
        time.sleep(0.02)
        while not all(map(is_asleep, threads)):
            time.sleep(0.02)


def stack(frame):
    while frame:
        code = frame.f_code
        yield [getattr(code, "co_qualname", code.co_name), code.co_filename, frame.f_lineno]
        frame = frame.f_back


parkers = [in_generator, in_coroutine, in_constructor, in_callback, größe, recurse, far]
threads = [threading.Thread(target=it, name=it.__name__, daemon=True) for it in [in_queue, *parkers]]
for thread in threads:
    thread.start()
settle()
frames = sys._current_frames()
account = {it.name: {"tid": it.native_id, "frames": list(stack(frames[it.ident]))} for it in threads}
print(json.dumps(account), flush=True)
for line in sys.stdin:
    for gate in gates:
        gate.release()
    settle()
    print("done", flush=True)
os._exit(0)
