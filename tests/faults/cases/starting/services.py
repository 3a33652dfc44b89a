"""Faults in well-known servers, and servers that have none."""

import time

from case import Answer, attach, case
from scene import Scene
from servers import POSTGRES, http_load, http_server, nginx, postgres, redis


@case("lock", "peer")
def postgres_row_lock(s: Scene) -> Answer:
    """One session idles in a transaction, holding a row that four others need. The user names only
    the postmaster."""
    pid, server = postgres(s, "-c", "synchronous_commit=off")
    hog = r"""
        BEGIN;
        UPDATE pgbench_branches SET bbalance = 1;
        \sleep 200 ms
        COMMIT;
        \sleep 50 ms
    """
    s.start(POSTGRES + "pgbench", *server, "-n", "-f", s.write("hog.sql", hog), "-T", 10)
    time.sleep(0.5)
    query = "select pid from pg_stat_activity where application_name = 'pgbench'"
    holder = s.run(POSTGRES + "psql", *server, "-Atc", query).strip()
    s.start(POSTGRES + "pgbench", *server, "-n", "-c", 4, "-R", 100, "-T", 9)
    time.sleep(0.5)
    return Answer(attach(pid, seconds=3), [rf"\b{holder}\b"])


@case("sync", has_twin=True)
def postgres_commit_sync(s: Scene) -> Answer:
    """Each tiny commit waits for the write-ahead log to reach the disk."""
    pid, server = postgres(s, "-c", "synchronous_commit=" + s.either("on", "off"))
    s.write("insert.sql", "INSERT INTO pgbench_history VALUES (1, 1, 1, 1, now());")
    s.start(POSTGRES + "pgbench", *server, "-n", "-f", "insert.sql", "-T", 9)
    time.sleep(0.5)
    return Answer(attach(pid, seconds=3), ["pg_wal"])


@case("peer", has_twin=True)
def nginx_slow_upstream(s: Scene) -> Answer:
    """The upstream, which is not traced, takes 50 ms a request. The user names only nginx's
    master."""
    front, back = s.port(), s.port()
    work = f"def work(): time.sleep({s.either(0.05, 0.005)})"
    s.serve(back, *http_server(s, "up.py", work), back)
    pid = nginx(s, front, f"proxy_pass http://127.0.0.1:{back};")
    http_load(s, front, 3)
    return Answer(attach(pid, seconds=3), [f":{back}"])


@case("compute", has_twin=True)
def redis_slow_command(s: Scene) -> Answer:
    """One client runs KEYS each second. The other's median is fine, and its tail is not."""
    pid, cli = redis(s)
    s.run(*cli, "debug", "populate", 400000)
    s.start(*cli, "-r", 10, "-i", 1, s.either("keys", "get"), "*nothing*")
    s.start(*cli, "-r", 4000, "-i", 0.002, "get", "key:1")
    return Answer(attach(pid, seconds=3), ["keysCommand"])


@case("disk", "sync")
def disk_neighbour(s: Scene) -> Answer:
    """fio, which is not traced, fills the disk's queue while SQLite commits."""
    setup = "pragma journal_mode=wal; pragma synchronous=full; create table t(a);"
    s.write("w.sql", setup + "insert into t values(1);" * 20000)
    writes = ["--size=128m", "--rw=write", "--bs=1m", "--direct=1"]
    queue = ["--ioengine=libaio", "--iodepth=32"]
    s.start("fio", "--name=noise", "--thread", *writes, *queue, "--time_based", "--runtime=6")
    time.sleep(1)
    return Answer(attach(s.start("sqlite3", "orders.db", ".read w.sql"), seconds=2), ["fio"])


@case("healthy")
def healthy_redis(s: Scene) -> Answer:
    """Nothing is wrong."""
    pid, cli = redis(s)
    s.start(*cli, "-r", 1000, "-i", 0.01, "get", "a")
    return Answer(attach(pid, seconds=3))


@case("idle")
def idle_server(s: Scene) -> Answer:
    """Nobody asks it for anything."""
    port = s.port()
    pid = s.serve(port, *http_server(s, "s.py", "def work(): pass"), port)
    return Answer(attach(pid, seconds=3))
