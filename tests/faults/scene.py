"""The folder and the processes of one case. Only these processes are traced or ended."""

import os
import re
import shutil
import signal
import socket
import subprocess
import textwrap
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any, TypeVar

PYTHON = "/usr/bin/python3"
PROGRAMS = Path(__file__).parent / "programs"
IN_VM = "KTRAIL_VM" in os.environ
# Only a hang takes this many seconds. An emulated VM is slow at everything.
DEADLINE = 600 if IN_VM else 120
# A load ends by itself after this many seconds, should nothing end it sooner.
LIFETIME = 180 if IN_VM else 30
C_HEADERS = (
    "errno fcntl pthread sched signal stdio stdlib string time unistd "
    "sys/mman sys/socket sys/wait arpa/inet"
).split()

Word = str | int | float | Path
# A TCP port on loopback, or the path of a Unix socket.
Address = int | Path
Stream = int | IO[Any]
T = TypeVar("T")


class Broken(Exception):
    """The case did not run as it was written."""


class Skipped(Exception):
    """This machine cannot have the fault. The message says why."""


class Scene:
    def __init__(self, folder: Path, is_faulty: bool = True) -> None:
        self.folder = folder
        # False in the healthy twin of a case, with which `ktrail diff` compares it.
        self.is_faulty = is_faulty
        # What must be undone once the processes have ended.
        self.cleanup = ExitStack()
        self._started: dict[subprocess.Popen[bytes], str] = {}
        # Some servers give up root, and still need their files.
        folder.chmod(0o755)

    def either(self, faulty: T, healthy: T) -> T:
        return faulty if self.is_faulty else healthy

    def write(self, name: str, text: str) -> str:
        (self.folder / name).write_text(textwrap.dedent(text).lstrip("\n"))
        return name

    def copy(self, name: str) -> str:
        """Brings in a file of programs/."""
        shutil.copy(PROGRAMS / name, self.folder)
        return name

    def script(self, name: str, text: str, interpreter: str = "/bin/sh") -> str:
        """An executable script. Its process takes its name."""
        self.write(name, f"#!{interpreter}\n{textwrap.dedent(text)}\n")
        (self.folder / name).chmod(0o755)
        return f"./{name}"

    def named(self, name: str, program: str = PYTHON) -> str:
        """The same program under another process name."""
        (self.folder / name).symlink_to(program)
        return f"./{name}"

    def c(self, name: str, source: str) -> str:
        includes = "".join(f"#include <{header}.h>\n" for header in C_HEADERS)
        prelude = f"#define _GNU_SOURCE\n{includes}#define KEEP __attribute__((noipa))\n"
        self.write("source.c", prelude + source)
        self.run("gcc", "-O2", "-g", "-w", "-pthread", "-I", PROGRAMS, "source.c", "-o", name)
        return f"./{name}"

    def go(self, source: str) -> str:
        self.run("go", "build", "-o", "service", self.write("service.go", source))
        return "./service"

    def java(self, source: str) -> list[str]:
        self.run("javac", self.write("Service.java", source))
        return ["java", "-Xmx400m", "-Dsun.net.httpserver.nodelay=true"]

    def run(self, *words: Word) -> str:
        """Runs a command to its end, and returns its output."""
        done = subprocess.run(
            list(map(str, words)),
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=DEADLINE,
        )
        if done.returncode:
            raise Broken(f"{words[0]} failed ({done.returncode}): {done.stderr.strip()[-200:]}")
        return done.stdout

    def start(
        self, *words: Word, stdin: Stream = subprocess.DEVNULL, stdout: Stream | None = None
    ) -> int:
        """Starts a command in a session of its own, and returns its pid."""
        with open(self.folder / "log", "a") as log:
            process = subprocess.Popen(
                list(map(str, words)),
                cwd=self.folder,
                start_new_session=True,
                stdin=stdin,
                stdout=log if stdout is None else stdout,
                stderr=log,
            )
        self._started[process] = str(words[0])
        return process.pid

    def port(self) -> int:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            return int(probe.getsockname()[1])

    def serve(self, address: Address, *words: Word) -> int:
        """Starts a server and waits until it listens. A trial connection would be a request."""
        pid = self.start(*words)
        if isinstance(address, Path):
            tables, row = ["unix"], rf" 00010000 .* {re.escape(str(address))}\n"
        else:
            tables, row = ["tcp", "tcp6"], f":{address:04X} 0+:0000 0A"
        files = [file for table in tables if (file := Path("/proc/net", table)).exists()]
        self.wait_until(
            lambda: any(re.search(row, file.read_text(errors="replace")) for file in files),
            f"{words[0]} did not listen",
        )
        return pid

    def log(self) -> str:
        """What the started processes have printed."""
        log = self.folder / "log"
        return log.read_text(errors="replace") if log.exists() else ""

    def wait_for(self, line: str, times: int = 1) -> None:
        """Waits until the started processes have printed a line that many times."""
        self.wait_until(
            lambda: self.log().splitlines().count(line) >= times, f"nothing printed {line!r}"
        )

    def wait_until(self, is_done: Callable[[], bool], failure: str) -> None:
        deadline = time.monotonic() + DEADLINE
        while not is_done():
            self.check()
            if time.monotonic() > deadline:
                raise Broken(failure)
            time.sleep(0.05)

    def check(self) -> None:
        """Fails if a started process has failed, since the fault may have gone with it."""
        for process, name in self._started.items():
            # The process is not reaped, so its id stays ours until `end` has signalled it.
            ended = os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            if ended and ended.si_status:
                raise Broken(f"{name} failed ({ended.si_status}): {self.log().strip()[-200:]}")

    def end(self) -> None:
        with self.cleanup:
            for stop, pause in (signal.SIGINT, 0.3), (signal.SIGKILL, 0.1):
                for process in self._started:
                    with suppress(ProcessLookupError):
                        os.killpg(process.pid, stop)
                time.sleep(pause if self._started else 0)
            for process in self._started:
                process.wait(DEADLINE)
            self._started.clear()
