"""A cgroup's limits."""

import time

from case import Answer, attach, case
from machine import cgroup, inside, swap_number
from scene import Scene
from servers import load, python


@case("cpu_quota")
def job_over_quota(s: Scene) -> Answer:
    """gzip may use a tenth of a CPU."""
    group = cgroup(s, "nightly", {"cpu.max": "10000 100000"})
    pid = s.start(*inside(group, "sh", "-c", "exec /usr/bin/gzip </dev/zero >/dev/null"))
    time.sleep(1)
    return Answer(attach(pid), ["nightly"])


@case("cpu_quota")
def quota_on_ancestor(s: Scene) -> Answer:
    """A service's own cgroup has no limit, and its parent has a tenth of a CPU. The user names the
    service's cgroup."""
    source = """
        import service, time
        def render():
            end = time.thread_time() + .02
            while time.thread_time() < end: sum(range(1000))
        service.serve_threads(render)
    """
    parent, group = cgroup(s, "tenants"), cgroup(s, "tenants/frontend")
    port = s.port()
    s.serve(port, *inside(group, python(s, "pages", source), port))
    load(s, port)
    (parent / "cpu.max").write_text("10000 100000")
    return Answer(["-d", "3s", "--cgroup", group], ["tenants(?!/frontend)"])


@case("memory")
def over_memory_high(s: Scene) -> Answer:
    """A job grows past memory.high with nothing to reclaim, so the kernel makes it sleep."""
    source = """
        print("started", flush=True)
        while True: rows = [b"x" * 65536 for _ in range(640)]; del rows
    """
    group = cgroup(s, "reports", {"memory.high": "32M", "memory.swap.max": "0"})
    pid = s.start(*inside(group, python(s, "aggregate", source)))
    s.wait_for("started")
    events = group / "memory.events"
    s.wait_until(lambda: "high 0\n" not in events.read_text(), "it stayed below memory.high")
    time.sleep(1)
    return Answer(attach(pid, seconds=3), [r"reports|memory\.high"])


@case("memory")
def service_swaps(s: Scene) -> Answer:
    """Each request reads 30 pages of a table that is twice the size of memory.max, so half of them
    come from swap, which is slow."""
    source = """
        import random, service
        table = b"x" * (64 << 20)
        service.serve_threads(lambda: [table[random.getrandbits(26)] for _ in range(30)])
    """
    group = cgroup(s, "search", {"memory.max": "32M"})
    port = s.port()
    pid = s.serve(port, *inside(group, python(s, "ranker", source), port))
    # At full speed an emulator spends longer in the kernel's code for swap than in waiting for it.
    (group / "io.max").write_text(f"{swap_number()} riops=200")
    load(s, port)
    return Answer(attach(pid, seconds=3), [r"(?i)swap|\bsearch\b"])


@case("stopped")
def frozen_cgroup(s: Scene) -> Answer:
    """A service's cgroup is frozen for 600 ms in every 800."""
    group = cgroup(s, "sandbox")
    freezer = f"""
        import pathlib, time
        freeze = pathlib.Path("{group}/cgroup.freeze")
        print("freezing", flush=True)
        while True: freeze.write_text("1"); time.sleep(.6); freeze.write_text("0"); time.sleep(.2)
    """
    port = s.port()
    program = python(s, "inventory", "import service; service.serve_threads(lambda: None)")
    pid = s.serve(port, *inside(group, program, port))
    load(s, port, pause_ms=30)
    s.start(python(s, "snapshotter", freezer))
    s.wait_for("freezing")
    return Answer(attach(pid, seconds=3), ["(?i)froze|freez"])
