"""Sleeps, retries and stops."""

import os
import signal
import socket
import subprocess
import time

from case import Answer, attach, case, command
from scene import LIFETIME, Scene
from servers import c_service, load, memcached, python


@case("sleep", has_twin=True)
def script_sleeps(s: Scene) -> Answer:
    """A script that another script calls sleeps between steps that take no time."""
    step = f"tar cf $host.tar release.sh; sleep {s.either(0.5, 0.05)}"
    s.script("rollout.sh", f"for host in a b c; do {step}; done")
    script = s.script("release.sh", "date >started; ./rollout.sh; date >finished")
    return Answer(command(script), ["rollout"])


@case("sleep", has_twin=True)
def handler_sleeps(s: Scene) -> Answer:
    """Each request sleeps for 30 ms in one function. A background thread's longer sleeps delay
    nobody."""
    source = """
        volatile int calls;
        KEEP void rate_limit(void) { usleep(%d); calls++; }
        KEEP void *expire_sessions(void *_) { for (;;) usleep(700000); }
        void work(void) { rate_limit(); COMPUTE_MS(1); }
        int main(int argc, char **argv) {
            pthread_t thread;
            pthread_create(&thread, 0, expire_sessions, 0);
            serve_pool(argv[1], 6);
        }
    """
    port = s.port()
    pid = s.serve(port, c_service(s, "gateway", source % s.either(30000, 1000)), port)
    load(s, port, connections=2, pause_ms=10)
    return Answer(attach(pid), ["rate_limit"], never=["expire_sessions"])


@case("retry")
def connection_refused(s: Scene) -> Answer:
    """perl tries every 50 ms to connect to a port at which nothing listens."""
    # The port stays bound, so no other program can take it.
    closed = s.cleanup.enter_context(socket.socket())
    closed.bind(("127.0.0.1", 0))
    port = closed.getsockname()[1]
    source = f"""
        use Socket;
        for (1 .. 20 * {LIFETIME}) {{
            socket my $broker, AF_INET, SOCK_STREAM, 0;
            last if connect $broker, pack_sockaddr_in({port}, INADDR_LOOPBACK);
            select undef, undef, undef, 0.05;
        }}
    """
    pid = s.start(s.script("consumer", source, "/usr/bin/perl"))
    time.sleep(0.2)
    return Answer(attach(pid), [f":{port}", "(?i)refused"])


@case("retry", "small_io")
def polls_empty_fifo(s: Scene) -> Answer:
    """It reads an empty FIFO again and again with no sleep, and gets EAGAIN each time."""
    os.mkfifo(s.folder / "jobs.fifo")
    source = f"""
        int main() {{
            char job[512];
            int fifo = open("jobs.fifo", O_RDWR | O_NONBLOCK);
            alarm({LIFETIME});
            while (read(fifo, job, sizeof job) < 0);
        }}
    """
    return Answer(attach(s.start(s.c("runner", source))), [r"jobs\.fifo"])


@case("retry", "lock")
def sqlite_busy(s: Scene) -> Answer:
    """Another process holds a write transaction open. SQLite polls the file's lock, with sleeps."""
    s.run("sqlite3", "shop.db", "create table orders(id)")
    holder = s.named("migrate", "/usr/bin/sqlite3")
    begin = ["-cmd", "begin immediate", "-cmd", ".shell echo locked"]
    s.start(holder, *begin, "shop.db", stdin=subprocess.PIPE)
    s.wait_for("locked")
    patience = f".timeout {LIFETIME * 1000}"
    pid = s.start("sqlite3", "-cmd", patience, "shop.db", "insert into orders values(1)")
    time.sleep(0.3)
    return Answer(attach(pid), [r"shop\.db"])


@case("stopped")
def stopped_by_limiter(s: Scene) -> Answer:
    """A process that is not traced stops memcached for 150 ms in every 250, as cpulimit would."""
    port = s.port()
    pid = memcached(s, port)
    source = f"""
        import os, time
        while True:
            os.kill({pid}, signal.SIGSTOP); time.sleep(.15)
            os.kill({pid}, signal.SIGCONT); time.sleep(.1)
    """
    load(s, port, connections=2, pause_ms=10)
    s.start(python(s, "governor", source))
    time.sleep(0.2)
    return Answer(attach(pid), ["governor"])


@case("stopped")
def pipeline_stage_stopped(s: Scene) -> Answer:
    """The middle of a pipeline got SIGSTOP before the trace began, so both ends wait for it."""
    pipeline = "seq 100000000 | sh -c 'echo $$ >stage; echo started >&2; exec gzip' | cksum"
    pid = s.start(s.script("export.sh", pipeline))
    s.wait_for("started")
    time.sleep(0.1)
    os.kill(int((s.folder / "stage").read_text()), signal.SIGSTOP)
    time.sleep(0.2)
    return Answer(attach(pid, seconds=1), ["gzip"])


@case("stopped")
def held_by_tracer(s: Scene) -> Answer:
    """strace is attached to a service, and holds it for 40 ms at one call of each request."""
    source = """
        void work(void) { getppid(); }
        int main(int argc, char **argv) { serve_forks(argv[1], 1); }
    """
    port = s.port()
    # With -D the tracer is a process apart, and the service keeps the pid that was started.
    strace = ["strace", "-D", "-f", "-o", "/dev/null", "-e", "inject=getppid:delay_enter=40ms"]
    pid = s.serve(port, *strace, c_service(s, "quotes", source), port)
    load(s, port, pause_ms=5)
    return Answer(attach(pid), ["(?i)strace|ptrace|tracer|debugger"])
