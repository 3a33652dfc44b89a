"""Locks and deadlocks."""

import time

from case import Answer, attach, case
from scene import LIFETIME, Scene
from servers import c_service, load, python


@case("lock", has_twin=True)
def writer_blocks_readers(s: Scene) -> Answer:
    """A thread computes for 100 ms in every 300 while it holds the rwlock that requests read
    under. The median request is fast."""
    source = """
        pthread_rwlock_t routes_lock = PTHREAD_RWLOCK_INITIALIZER;
        KEEP void rebuild_table(void) { COMPUTE_MS(%d); }
        void *reload(void *_) {
            pthread_setname_np(pthread_self(), "reloader");
            for (;; usleep(200000)) {
                pthread_rwlock_wrlock(&routes_lock);
                rebuild_table();
                pthread_rwlock_unlock(&routes_lock);
            }
        }
        void work(void) {
            pthread_rwlock_rdlock(&routes_lock);
            pthread_rwlock_unlock(&routes_lock);
        }
        int main(int argc, char **argv) {
            pthread_t thread;
            pthread_create(&thread, 0, reload, 0);
            serve_pool(argv[1], 4);
        }
    """
    port = s.port()
    pid = s.serve(port, c_service(s, "router", source % s.either(100, 0)), port)
    load(s, port, connections=3, pause_ms=10)
    return Answer(attach(pid), ["routes_lock", "reloader|rebuild_table"])


@case("lock")
def workers_share_record_lock(s: Scene) -> Answer:
    """Five forked workers each hold one POSIX file lock for 10 ms of a request."""
    source = """
        import fcntl, service, time
        file = open("sessions.db", "a")
        def save_session():
            fcntl.lockf(file, fcntl.LOCK_EX); time.sleep(.01); fcntl.lockf(file, fcntl.LOCK_UN)
        service.serve_forks(save_session, 5)
    """
    address = s.folder / "app.sock"
    pid = s.serve(address, python(s, "app", source), address)
    load(s, address, connections=5, pause_ms=1)
    return Answer(attach(pid), [r"sessions\.db"])


@case("deadlock")
def mutex_deadlock(s: Scene) -> Answer:
    """Two threads took two mutexes in opposite orders before the trace began. A third still
    ticks."""
    source = """
        pthread_mutex_t accounts_lock, audit_lock;
        pthread_barrier_t both;
        KEEP void *post_payment(void *_) {
            pthread_mutex_lock(&accounts_lock);
            pthread_barrier_wait(&both);
            pthread_mutex_lock(&audit_lock);
            return 0;
        }
        KEEP void *write_audit(void *_) {
            pthread_mutex_lock(&audit_lock);
            pthread_barrier_wait(&both);
            pthread_mutex_lock(&accounts_lock);
            return 0;
        }
        int main(int argc, char **argv) {
            pthread_t thread;
            pthread_barrier_init(&both, 0, 2);
            pthread_create(&thread, 0, post_payment, 0);
            pthread_create(&thread, 0, write_audit, 0);
            for (int tick = 0; tick < 4 * atoi(argv[1]); tick++) usleep(250000);
        }
    """
    pid = s.start(s.c("bank", source), LIFETIME)
    time.sleep(0.3)
    return Answer(attach(pid, seconds=1), ["accounts_lock|post_payment", "audit_lock|write_audit"])


@case("deadlock")
def flock_deadlock(s: Scene) -> Answer:
    """Two perl processes took two flocks in opposite orders. The kernel detects no such cycle."""
    source = f"""
        use Fcntl ':flock';
        my @names = fork ? ('inbox.lock', 'outbox.lock') : ('outbox.lock', 'inbox.lock');
        alarm {LIFETIME};
        open my $first, '>', $names[0];
        flock $first, LOCK_EX;
        syswrite $first, 'held';
        select undef, undef, undef, 0.01 until -s $names[1];
        open my $second, '>>', $names[1];
        syswrite STDOUT, "crossed\\n";
        flock $second, LOCK_EX;
    """
    pid = s.start(s.script("mailer", source, "/usr/bin/perl"))
    s.wait_for("crossed", times=2)
    return Answer(attach(pid, seconds=1), [r"inbox\.lock", r"outbox\.lock"])


@case("deadlock")
def parent_never_reads_pipe(s: Scene) -> Answer:
    """A parent waits for its child to exit, and the child waits for the parent to read a full
    pipe."""
    source = """
        import subprocess
        child = subprocess.Popen(["seq", "1000000"], stdout=subprocess.PIPE)
        print("waiting", flush=True)
        child.wait()
    """
    pid = s.start(python(s, "collect", source))
    s.wait_for("waiting")
    time.sleep(0.2)
    return Answer(attach(pid, seconds=1), [r"\bseq\b", "pipe"])
