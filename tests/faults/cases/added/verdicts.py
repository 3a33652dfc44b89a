"""Services with nothing wrong, and traces that cannot tell."""

import os
import socket
import time

from case import Answer, attach, case, command
from scene import Scene
from servers import c_service, http_load, load, memcached, nginx, python, spinner


def make_a_little_busy(s: Scene) -> None:
    """Other processes use about a quarter of each CPU, in bursts of 2 ms."""
    source = """
        import random, time
        while True:
            end = time.monotonic() + .002
            while time.monotonic() < end: pass
            time.sleep(random.uniform(.002, .010))
    """
    neighbour = python(s, "indexer", source)
    for _ in os.sched_getaffinity(0):
        s.start(neighbour)


@case("healthy")
def healthy_memcached(s: Scene) -> Answer:
    """memcached answers about 1,500 requests a second, on a machine that is a little busy."""
    make_a_little_busy(s)
    port = s.port()
    pid = memcached(s, port)
    load(s, port, connections=4, pause_ms=2.5)
    return Answer(attach(pid))


@case("healthy")
def healthy_nginx(s: Scene) -> Answer:
    """nginx serves a small file about 1,000 times a second, on a machine that is a little busy."""
    make_a_little_busy(s)
    (s.folder / s.write("index.html", "<p>Hello\n" * 200)).chmod(0o644)
    port = s.port()
    pid = nginx(s, port, f"root {s.folder};")
    http_load(s, port, connections=8, pause_ms=8, warm_up=0.3)
    return Answer(attach(pid))


@case("healthy")
def healthy_with_housekeeping(s: Scene) -> Answer:
    """A pool answers at once. A background thread computes, syncs and sleeps, and no request waits
    for it."""
    source = """
        void *checkpoint(void *_) {
            for (int file = creat("state.snapshot", 0600);; usleep(300000)) {
                COMPUTE_MS(15);
                write(file, "state\\n", 6);
                fsync(file);
            }
        }
        void work(void) {}
        int main(int argc, char **argv) {
            pthread_t thread;
            pthread_create(&thread, 0, checkpoint, 0);
            serve_pool(argv[1], 8);
        }
    """
    address = s.folder / "store.sock"
    pid = s.serve(address, c_service(s, "store", source), address)
    load(s, address, connections=3, pause_ms=10)
    return Answer(attach(pid))


@case("healthy")
def healthy_chain(s: Scene) -> Answer:
    """A Python service asks memcached twice for each of about 100 requests a second, on a machine
    that is a little busy."""
    source = """
        import service, sys
        cache = service.connect(sys.argv[2])
        def page(): service.ask(cache); service.ask(cache)
        service.serve_threads(page)
    """
    make_a_little_busy(s)
    port, cache = s.port(), s.port()
    memcached(s, cache)
    pid = s.serve(port, python(s, "shop", source), port, cache)
    load(s, port, pause_ms=10)
    return Answer(attach(pid))


@case("idle")
def idle_memcached(s: Scene) -> Answer:
    """memcached has no clients. Its own threads wake on timers and sleep again."""
    pid = memcached(s, s.port())
    time.sleep(0.3)
    return Answer(attach(pid))


@case("idle")
def idle_connections(s: Scene) -> Answer:
    """Forked workers block in read on connections whose clients have nothing more to ask."""
    source = """
        void work(void) {}
        int main(int argc, char **argv) { serve_forks(argv[1], 4); }
    """
    port = s.port()
    pid = s.serve(port, c_service(s, "catalog", source), port)
    for _ in range(2):
        client = s.cleanup.enter_context(socket.create_connection(("127.0.0.1", port), timeout=30))
        client.sendall(b"get key\r\n")
        client.recv(64)
    return Answer(attach(pid, seconds=1))


@case("unknown")
def scheduler_not_recorded(s: Scene) -> Answer:
    """A job that makes no syscalls is starved of CPU, and the trace holds only syscalls."""
    neighbour = spinner(s, "transcode", cpu=0)
    s.start(neighbour)
    s.start(neighbour)
    pid = s.start(spinner(s, "solver", cpu=0))
    s.wait_for("spinning", times=3)
    recorder = ["record", "-e", "syscalls"]
    return Answer(attach(pid, seconds=1), ["sched|waits|-e all|ktrail why"], recorder=recorder)


@case("unknown")
def cause_lost_in_gap(s: Scene) -> Answer:
    """The recorder stalls and its ring fills, so the sleep that takes nearly all of the command's
    time is not in the trace."""
    source = """
        int main() {
            cpu_set_t one = {};
            CPU_SET(sched_getcpu(), &one);
            sched_setaffinity(0, sizeof one, &one);
            pid_t recorder = getppid();
            kill(recorder, SIGSTOP);
            usleep(10000);
            for (int i = 0; i < 1000; i++) usleep(1);
            usleep(1500000);
            kill(recorder, SIGCONT);
            usleep(30000);
        }
    """
    recorder = ["record", "-e", "sched,syscalls", "--buffer-size", "64K"]
    return Answer(command(s.c("import", source)), [r"(?i)\blos[st]|dropped"], recorder=recorder)
