"""A brief program that computes, fights for the GIL, and runs code that is freed at once.

It uses only modules that are built in, since the VMs have no others.
"""

import _thread
import sys
import time

GENERATED = 50
polls = turns = 0


def crunch():
    global turns
    end = time.thread_time() + 0.15
    while polls < 10 or time.thread_time() < end:
        for _ in range(20_000): pass  # fmt: skip # hot
        turns += 1


def holder(done):
    print("holder", _thread.get_native_id())
    crunch()  # calls crunch
    done.release()


def poll():
    global polls
    while polls < 10:
        before = turns
        time.sleep(0.001)  # polls
        polls += turns > before


def sleeps():
    with open("/proc/thread-self/status", "rb") as status:
        return status.read().partition(b"\nvoluntary_ctxt_switches")[2].split()[1]


def until_it_has_slept():
    """On a slow machine, a short sleep can be over before the thread has left its CPU.

    Reading the count can block too, so a rise in it alone does not show a sleep in the caller.
    """
    for _ in range(2):
        before = sleeps()
        yield
        while sleeps() == before:
            yield


def generate():
    """Each function has the addresses of the one before, and so have its name and its file."""
    for number in range(GENERATED):
        names = {"time": time, "turns": until_it_has_slept()}
        source = f"def made_{number:02}():\n    for _ in turns: time.sleep(0.001)\nmade_{number:02}()"
        exec(compile(source, f"<made {number:02}>", "exec"), names)
        names.clear()


print("process", _thread.get_native_id(), sys.version_info.minor)
generate()
done = _thread.allocate_lock()
done.acquire()
_thread.start_new_thread(holder, (done,))
poll()
done.acquire()
