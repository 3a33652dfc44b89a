"""Time on a CPU, and time waiting for one."""

import os
import random

from case import Answer, attach, case, command
from scene import Scene, Skipped
from servers import c_service, load, python, spinner


def text_file(s: Scene, name: str, megabytes: int) -> None:
    """Text of few letters, in which a compressor finds many short matches to try."""
    letters = bytes(b"abcdefg "[byte % 8] for byte in range(256))
    (s.folder / name).write_bytes(random.Random(0).randbytes(megabytes << 20).translate(letters))


def need_a_second_cpu() -> None:
    if len(os.sched_getaffinity(0)) < 2:
        raise Skipped("it needs a second CPU")


@case("compute")
def slow_pipeline_stage(s: Scene) -> Answer:
    """gzip is the slow stage of a pipeline. tar and cksum only wait for it."""
    text_file(s, "table.txt", 10)
    script = s.script("backup.sh", "tar cf - table.txt | gzip -9 | cksum")
    return Answer(command(script), ["gzip"])


@case("compute", has_twin=True)
def hot_function(s: Scene) -> Answer:
    """A forked worker on a Unix socket spends 24 ms of each request in one function, and 2 ms in
    another."""
    source = """
        KEEP void parse_form(void) { COMPUTE_MS(2); }
        KEEP void hash_password(void) { COMPUTE_MS(%d); }
        void work(void) { parse_form(); hash_password(); }
        int main(int argc, char **argv) { serve_forks(argv[1], 3); }
    """
    address = s.folder / "login.sock"
    pid = s.serve(address, c_service(s, "logind", source % s.either(24, 1)), address)
    load(s, address, pause_ms=5)
    return Answer(attach(pid), ["hash_password"])


@case("spawn", has_twin=True)
def shell_loop_forks(s: Scene) -> Answer:
    """A shell loop starts basename 1,200 times."""
    source = f"""
        for n in $(seq 1200); do
            name={s.either('$(basename "/photos/$n.jpg" .jpg)', "$n")}
        done
    """
    return Answer(command(s.script("rename.sh", source)), ["basename", r"\b1,?20\d\b"])


@case("spawn")
def find_runs_git(s: Scene) -> Answer:
    """find starts git once for each of 700 tiny files."""
    s.run("git", "init", "-q", "site")
    for n in range(700):
        s.write(f"site/{n}.html", f"<p>{n}")
    script = s.script("index.sh", r"cd site && find . -name '*.html' -exec git hash-object {} \;")
    return Answer(command(script), [r"\bgit\b", r"\b70\d\b"])


@case("serial")
def xargs_one_at_a_time(s: Scene) -> Answer:
    """xargs compresses six files one after another while a CPU idles."""
    need_a_second_cpu()
    for n in range(6):
        text_file(s, f"day{n}.txt", 2)
    s.write("list", "".join(f"day{n}.txt\n" for n in range(6)))
    target = command("xargs", "-a", "list", "-n", 1, "gzip")
    return Answer(target, [r"-P|one at a time|parallel|\b(1|1\.0|one) of (the )?\d+ CPUs"])


@case("cpu_wait", has_twin=True)
def service_behind_batch_jobs(s: Scene) -> Answer:
    """Four processes that are not traced spin on the service's CPU, so 10 ms of work takes 50."""
    source = """
        void work(void) { COMPUTE_MS(10); }
        int main(int argc, char **argv) { serve_pool(argv[1], 2); }
    """
    port = s.port()
    pid = s.serve(port, "taskset", "-c", 0, c_service(s, "thumbnails", source), port)
    neighbour = spinner(s, "transcode", cpu=0)
    for _ in range(s.either(4, 0)):
        s.start(neighbour)
    s.wait_for("spinning", times=s.either(4, 0))
    load(s, port)
    return Answer(attach(pid), ["transcode"])


@case("cpu_wait")
def workers_pinned_together(s: Scene) -> Answer:
    """Four workers inherit an affinity for one CPU, and take turns on it while another idles."""
    need_a_second_cpu()
    source = """
        import os
        os.sched_setaffinity(0, [0])
        for _ in range(4):
            if os.fork() == 0:
                sum(n * n for n in range(5_000_000))
                os._exit(0)
        for _ in range(4): os.wait()
    """
    says = r"(?i)affinity|pinned|taskset|cpuset|(confined|restricted|limited) to|only (on|use)"
    return Answer(command(python(s, "simulate", source)), [says])
