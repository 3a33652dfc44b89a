"""Faults in small programs and commands."""

import time

from case import Answer, attach, case, command
from scene import PYTHON, Scene


@case("peer")
def slow_peer(s: Scene) -> Answer:
    """Of two backends, neither traced, one takes 200 ms. Both connections are older than the
    trace."""
    fast, slow = s.port(), s.port()
    backend = """
        import socket, sys, time
        c, _ = socket.create_server(('127.0.0.1', int(sys.argv[1]))).accept()
        while c.recv(9): time.sleep(float(sys.argv[2])); c.send(b'ok')
    """
    client = f"""
        import socket
        both = [socket.create_connection(('127.0.0.1', p)) for p in ({fast}, {slow})]
        for _ in range(50):
            for c in both: c.send(b'q'); c.recv(9)
    """
    s.write("backend.py", backend)
    s.serve(fast, PYTHON, "backend.py", fast, 0)
    s.serve(slow, PYTHON, "backend.py", slow, 0.2)
    pid = s.start(PYTHON, s.write("client.py", client))
    time.sleep(0.5)
    return Answer(attach(pid, seconds=3), [f":{slow}"], never=[f":{fast}"])


@case("network", has_twin=True)
def nagle(s: Scene) -> Answer:
    """The server writes head and body apart, so Nagle's algorithm and a delayed ACK cost each
    request 40 ms."""
    source = """
        import os, socket
        server = socket.create_server(('127.0.0.1', 0))
        if os.fork() == 0:
            c, _ = server.accept()
            c.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, %d)
            while c.recv(9): c.send(b'head'); c.send(b'body')
            os._exit(0)
        c = socket.create_connection(server.getsockname())
        for _ in range(40): c.send(b'q'); c.recv(8, socket.MSG_WAITALL)
        c.close(); os.wait()
    """
    return Answer(command(PYTHON, s.write("s.py", source % s.either(0, 1))), ["Nagle|NODELAY"])


@case("page_fault")
def cold_mapped_file(s: Scene) -> Answer:
    """Random reads of a mapped file that is not in memory."""
    s.run("dd", "if=/dev/urandom", "of=index.dat", "bs=1M", "count=128", "conv=fsync")
    source = """
        int main() {
            long n = 128 << 20;
            int f = open("index.dat", 0);
            posix_fadvise(f, 0, 0, POSIX_FADV_DONTNEED);
            volatile char *p = mmap(0, n, PROT_READ, MAP_SHARED, f, 0);
            madvise(p, n, MADV_RANDOM);
            for (int i = 0; i < 8000; i++) p[random() % n];
        }
    """
    return Answer(command(s.c("search", source)), [r"index\.dat"])


@case("lock")
def file_lock(s: Scene) -> Answer:
    """Another process, not traced, holds a flock. The file was opened before the trace."""
    source = """
        import fcntl, sys, time
        f = open('state.lock', 'a')
        for _ in range(40):
            fcntl.flock(f, fcntl.LOCK_EX); time.sleep(float(sys.argv[1]))
            fcntl.flock(f, fcntl.LOCK_UN); time.sleep(.02)
    """
    s.write("l.py", source)
    s.start(s.named("backup"), "l.py", 0.3)
    pid = s.start(s.named("app"), "l.py", 0)
    time.sleep(0.5)
    return Answer(attach(pid, seconds=3), [r"state\.lock", "backup"])


@case("lock")
def mutex_held_asleep(s: Scene) -> Answer:
    """A thread sleeps while it holds the mutex that three workers need."""
    source = """
        pthread_mutex_t cache_lock;
        void *flush(void *_) {
            pthread_setname_np(pthread_self(), "flusher");
            for (;;) {
                pthread_mutex_lock(&cache_lock); usleep(40000);
                pthread_mutex_unlock(&cache_lock); usleep(40000);
            }
        }
        void *work(void *_) {
            for (;;) {
                pthread_mutex_lock(&cache_lock); pthread_mutex_unlock(&cache_lock); usleep(2000);
            }
        }
        int main() {
            pthread_t t;
            for (int i = 0; i < 4; i++) pthread_create(&t, 0, i ? work : flush, 0);
            sleep(12);
        }
    """
    return Answer(attach(s.start(s.c("service", source)), seconds=3), ["cache_lock", "flusher"])


@case("cpu_wait")
def cpu_neighbour(s: Scene) -> Answer:
    """A process that is not traced spins on the one CPU that the command may use."""
    source = """
        void *spin(void *_) { pthread_setname_np(pthread_self(), "spinner"); for (;;); }
        int main() { pthread_t t; pthread_create(&t, 0, spin, 0); sleep(12); }
    """
    s.start("taskset", "-c", 0, s.c("batchjob", source))
    target = command("taskset", "-c", 0, "nice", "-n", 5, PYTHON, "-c", "sum(range(25_000_000))")
    return Answer(target, ["batchjob"])


@case("serial", has_twin=True)
def make_without_jobs(s: Scene) -> Answer:
    """Eight independent files are compiled one at a time while a CPU idles."""
    function = (
        "int f%d_%d(int *p, int k) { int s = 0; while (k--) s += p[k] * %d ^ s >> 3; return s; }\n"
    )
    for n in range(8):
        s.write(f"part{n}.c", "".join(function % (n, i, i) for i in range(120)))
    s.write("Makefile", "CFLAGS = -O2\nall: " + " ".join(f"part{n}.o" for n in range(8)))
    return Answer(command("make", s.either("-s", "-sj2")), ["-j|one at a time|parallel"])


@case("small_io", has_twin=True)
def one_byte_writes(s: Scene) -> Answer:
    """300,000 writes of one byte."""
    source = """
        int main() {
            int f = creat("report.csv", 0600);
            static char text[%d];
            for (int i = 0; i < 300000; i += sizeof text) write(f, text, sizeof text);
        }
    """
    return Answer(command(s.c("report", source % s.either(1, 4000))), [r"report\.csv", r"300,?000"])


@case("retry", has_twin=True)
def waits_for_missing_file(s: Scene) -> Answer:
    """It retries a file that is not there, with a sleep between tries."""
    source = """
        int main() { for (int i = 0; i < 100 && open("ready.flag", 0) < 0; i++) usleep(10000); }
    """
    if not s.is_faulty:
        s.write("ready.flag", "")
    return Answer(command(s.c("starter", source)), [r"ready\.flag"])
