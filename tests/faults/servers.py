"""The servers and loads that several cases share."""

import textwrap
import time

from scene import LIFETIME, PYTHON, Address, Scene, Word

POSTGRES = "/usr/lib/postgresql/15/bin/"
HTTP_SERVER = """
import http.server, sys, threading, time
class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True
    def do_GET(self):
        work()
        self.send_response(200); self.send_header("Content-Length", "2"); self.end_headers()
        self.wfile.write(b"ok")
    def log_message(*_): pass
%s
http.server.ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""


def postgres(s: Scene, *settings: Word) -> tuple[int, list[Word]]:
    """Returns the postmaster's pid, and the arguments with which a client reaches it."""
    owner = ["setpriv", "--reuid", "postgres", "--regid", "postgres", "--clear-groups"]
    port = s.port()
    s.run("install", "-d", "-o", "postgres", "pg")
    s.run(*owner, POSTGRES + "initdb", "-N", "-A", "trust", "-D", "pg/data")
    address: list[Word] = ["-h", "127.0.0.1", "-p", port]
    program = [*owner, POSTGRES + "postgres", "-D", "pg/data", "-k", ""]
    pid = s.serve(port, *program, *address, *settings)
    time.sleep(1)
    server = [*address, "-U", "postgres", "postgres"]
    s.run(POSTGRES + "pgbench", *server, "-i", "-q")
    return pid, server


def nginx(s: Scene, port: int, location: str) -> int:
    """Returns the master's pid."""
    spooled = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
    folders = " ".join(f"{kind}_temp_path {s.folder}/spool;" for kind in spooled)
    config = f"""
        daemon off; pid {s.folder}/nginx.pid; events {{}}
        http {{
            access_log off; {folders}
            server {{ listen 127.0.0.1:{port}; location / {{ {location} }} }}
        }}
    """
    s.write("nginx.conf", config)
    return s.serve(port, "nginx", "-e", s.folder / "log", "-c", s.folder / "nginx.conf")


def redis(s: Scene) -> tuple[int, list[Word]]:
    """Returns its pid, and the command of its client."""
    port = s.port()
    settings = ["--save", "", "--enable-debug-command", "yes"]
    pid = s.serve(port, "redis-server", "--bind", "127.0.0.1", "--port", port, *settings)
    return pid, ["redis-cli", "-p", port]


def memcached(s: Scene, port: int) -> int:
    return s.serve(port, "memcached", "-u", "nobody", "-l", "127.0.0.1", "-p", port, "-U", 0)


def http_server(s: Scene, name: str, source: str) -> list[Word]:
    """The command, but for its port, of a threaded server that calls the source's `work()`."""
    return [PYTHON, s.write(name, HTTP_SERVER % textwrap.dedent(source))]


def http_load(s: Scene, port: int, connections: int, pause_ms: int = 0, warm_up: float = 1) -> None:
    s.write("pause.lua", f"function delay() return {pause_ms} end")
    pace = ["-s", "pause.lua"] if pause_ms else []
    s.start("wrk", "-t1", f"-c{connections}", "-d12s", *pace, f"http://127.0.0.1:{port}/")
    time.sleep(warm_up)


def python(s: Scene, name: str, source: str) -> str:
    """A Python program that can import programs/service.py, and that ends by itself."""
    s.copy("service.py")
    lifetime = f"import signal; signal.alarm({LIFETIME})\n"
    return s.script(name, lifetime + textwrap.dedent(source), PYTHON)


def c_service(s: Scene, name: str, source: str) -> str:
    """A C program that includes programs/service.h."""
    return s.c(name, f'#define LIFETIME {LIFETIME}\n#include "service.h"\n{source}')


def load(s: Scene, address: Address, connections: int = 1, pause_ms: float = 0) -> int:
    """Starts programs/client.py, and returns its pid once it has had a reply."""
    s.copy("service.py")
    pid = s.start(PYTHON, s.copy("client.py"), address, connections, pause_ms, LIFETIME)
    s.wait_for(f"{address} answers")
    return pid


def spinner(s: Scene, name: str, cpu: int) -> str:
    """A program that keeps one CPU busy."""
    source = f"""
        import os
        os.sched_setaffinity(0, [{cpu}])
        os.write(1, b"spinning\\n")
        while True: pass
    """
    return python(s, name, source)
