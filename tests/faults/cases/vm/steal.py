"""Time that the hypervisor takes. For these cases all of the VM's CPUs share one real CPU."""

import os
import time
from pathlib import Path

from case import Answer, attach, case
from scene import Scene, Skipped
from servers import load, python, spinner

SAYS = ["(?i)hypervisor|steal|stole"]


def stolen_seconds() -> float:
    """From the first CPU, by the kernel's own count."""
    first_cpu = Path("/proc/stat").read_text().splitlines()[1].split()
    return int(first_cpu[8]) / os.sysconf("SC_CLK_TCK")


def crowd_the_first_cpu(s: Scene) -> None:
    """Keeps the other virtual CPUs busy. The case's own program must be running on the first."""
    others = range(1, os.cpu_count() or 1)
    for cpu in others:
        s.start(spinner(s, f"tenant{cpu}", cpu))
    s.wait_for("spinning", times=len(others))
    before = stolen_seconds()
    time.sleep(1)
    if (stolen := stolen_seconds() - before) < 0.55:
        raise Skipped(f"the hypervisor stole only {stolen:.0%} of the CPU")


@case("steal")
def job_loses_time_to_host(s: Scene) -> Answer:
    """gzip has a virtual CPU to itself, which the host runs for a quarter of the time."""
    pid = s.start("taskset", "-c", 0, "sh", "-c", "exec /usr/bin/gzip </dev/zero >/dev/null")
    crowd_the_first_cpu(s)
    return Answer(attach(pid), SAYS)


@case("steal")
def service_loses_time_to_host(s: Scene) -> Answer:
    """Each request computes on a virtual CPU that the host runs for a quarter of the time."""
    source = "import service; service.serve_threads(lambda: sum(range(2_000_000)))"
    port = s.port()
    pid = s.serve(port, "taskset", "-c", 0, python(s, "scorer", source), port)
    load(s, port)
    crowd_the_first_cpu(s)
    return Answer(attach(pid), SAYS)
