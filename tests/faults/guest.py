"""Runs cases in the VM. The host boots it, and this file runs inside it as a program.

Results come back as lines of JSON on the console, which is the VM's only way out.
"""

import base64
import json
import os
import shlex
import subprocess
import sys
import sysconfig
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path

import grading
from case import Case, all_cases
from grading import Grade, Result
from scene import PYTHON

# What the VM's cases run, other than busybox.
PROGRAMS = (PYTHON, "/usr/bin/dd", "/usr/bin/gzip")
MARK = "result: "


def run(
    cases: Sequence[Case], ktrail: Path, keep_files: bool, xtask: Path, one_cpu: bool = False
) -> Iterator[Result]:
    """Boots once, and yields a result for each case. `one_cpu` gives the whole VM one host CPU."""
    if not cases:
        return
    here = Path(__file__).resolve()
    job = {"ktrail": str(ktrail), "keep_files": keep_files, "cases": [c.name for c in cases]}
    boot = ["taskset", "-c", str(min(os.sched_getaffinity(0)))] if one_cpu else []
    boot += [str(xtask), "score-vm"]
    boot += [f"--program={program}" for program in (ktrail, *PROGRAMS)]
    boot += [f"--tree={folder}" for folder in (here.parent, sysconfig.get_path("stdlib"))]
    boot.append(shlex.join([PYTHON, str(here), json.dumps(job)]))
    remaining = len(cases)
    console = deque[str](maxlen=10)
    with subprocess.Popen(boot, stdout=subprocess.PIPE, text=True, errors="replace") as vm:
        for line in vm.stdout or ():
            if MARK in line:
                remaining -= 1
                yield decode(line)
            else:
                console.append(line)
    for _ in range(remaining):
        yield Result(Grade.BROKEN, "the VM gave no result", "".join(console).strip())
        console.clear()


def encode(result: Result) -> str:
    files = {name: base64.b64encode(data).decode() for name, data in result.files.items()}
    return MARK + json.dumps([result.grade, result.text, result.remark, files])


def decode(line: str) -> Result:
    try:
        grade, text, remark, encoded = json.loads(line.partition(MARK)[2])
        files = {name: base64.b64decode(data) for name, data in encoded.items()}
    except ValueError:
        return Result(Grade.BROKEN, "other output on the VM's console cut into the result")
    return Result(Grade(grade), text, remark, files)


def main() -> None:
    job = json.loads(sys.argv[1])
    cases = {case.name: case for case in all_cases()}
    for name in job["cases"]:
        print(encode(grading.run(cases[name], Path(job["ktrail"]), job["keep_files"])), flush=True)


if __name__ == "__main__":
    main()
