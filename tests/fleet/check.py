"""Has three SQL engines read ktrail's Parquet, and Prometheus scrape its daemon.

`cargo xtask fleet` runs this as root, with the folders of ktrail's programs and of Prometheus's.
"""

import json
import os
import re
import shlex
import socket
import subprocess
import sys
import tempfile
import time
import urllib.parse
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from engines import ENGINES

ROOT = Path(__file__).resolve().parents[2]
ALERTS = ROOT / "packaging/prometheus/ktrail-alerts.yml"
# These read the types that the manual's queries do not: lists, unsigned words, flags and doubles.
MORE_QUERIES = [
    "SELECT host, ts_ns, time, args, paths, paths_cut, ret FROM syscalls WHERE ts_ns % 64 = 0",
    "SELECT trace, place, share, objects, functions, text FROM findings",
    "SELECT ts_ns, tid, address, whole FROM locks",
]


def run(line: str) -> str:
    done = subprocess.run(shlex.split(line), capture_output=True, text=True, timeout=600)
    if done.returncode:
        sys.exit(f"{line} failed:\n{done.stdout}{done.stderr[-3000:]}")
    return done.stdout


@contextmanager
def running(line: str) -> Iterator[None]:
    with open("log", "a") as log:
        process = subprocess.Popen(shlex.split(line), stdout=log, stderr=log)
    try:
        yield
    finally:
        process.terminate()
        process.wait(60)


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


def check_engines() -> None:
    Path("fleet").mkdir()
    run("ktrail why -o shop.ktr -- workload shop")
    run("ktrail export shop.ktr --format parquet -o fleet/a")
    run(f"ktrail export {ROOT}/tests/fixtures/whole-system.ktr --format parquet -o fleet/b")
    results = {}
    for name in ENGINES:
        words = [sys.executable, "-B", f"{ROOT}/tests/fleet/engines.py", name, *MORE_QUERIES]
        answers = json.loads(run(shlex.join(words)).splitlines()[-1])
        results[name] = [sorted(json.dumps(row) for row in rows) for rows in answers]
        assert all(answers), f"in {name}, a query has no rows"
        for number, pair in enumerate(zip(results["DuckDB"], results[name], strict=True), 1):
            differences = sorted(set(pair[0]) ^ set(pair[1]))[:4]
            assert pair[0] == pair[1], f"query {number} in {name} and DuckDB: {differences}"
        print(f"{name}: {len(answers)} queries, {sum(map(len, answers))} rows, all as in DuckDB")


def ask(server: str, path: str, **parameters: str) -> Any:
    url = f"http://{server}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(url, timeout=10) as reply:
        return json.load(reply)["data"]


def check_prometheus() -> None:
    run(f"promtool test rules {ALERTS.with_name('ktrail-alerts-test.yml')}")
    print("promtool: the tests of the alert rules pass")
    daemon, server = free_address(), free_address()
    job = {"job_name": "ktrail", "static_configs": [{"targets": [daemon]}]}
    settings = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(ALERTS)],
        "scrape_configs": [job],
    }
    Path("prometheus.yml").write_text(json.dumps(settings))
    served = json.loads(run("ktrail report requests --json shop.ktr"))["rows"][0]["requests"]
    flags = f"-d 2m -e sockets,syscalls --dir snaps --trigger 'runq>1h' --listen {daemon}"
    query = 'sum(ktrail_request_duration_seconds_count{role="server"})'
    with (
        running(f"ktrail daemon {flags} -- sh -c 'workload shop; exec sleep 120'"),
        running(
            f"prometheus --config.file=prometheus.yml --storage.tsdb.path=data "
            f"--web.listen-address={server}"
        ),
    ):
        counts, deadline = [], time.monotonic() + 90
        while counts != [str(served)]:
            assert time.monotonic() < deadline, f"{counts} requests\n{Path('log').read_text()}"
            time.sleep(1)
            with suppress(OSError):
                counts = [it["value"][1] for it in ask(server, "query", query=query)["result"]]
        # The rules' own tests make up their series, so only this shows that the daemon has them.
        for series in set(re.findall(r"ktrail_\w+(?:\{[^}]*\})?", ALERTS.read_text())):
            assert ask(server, "query", query=series)["result"], f"there is no {series}"
        rules = [rule for group in ask(server, "rules")["groups"] for rule in group["rules"]]
        assert rules and all(rule["health"] == "ok" for rule in rules), rules
    print(f"Prometheus: scraped all {served} requests, and has the series of {len(rules)} rules")


if __name__ == "__main__":
    os.environ["PATH"] = os.pathsep.join([*sys.argv[1:], os.environ["PATH"]])
    os.environ.update(TZ="UTC", SPARK_LOCAL_IP="127.0.0.1")
    os.environ.pop("SUDO_UID", None)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        check_engines()
        check_prometheus()
