"""Runs a case, and grades ktrail's answer to it."""

import json
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from case import Answer, Case
from scene import Broken, Scene, Skipped

HEADLINE_LINES = 6
HEADLINE_CHARACTERS = 600
TRACE = "t.ktr"
HEALTHY = ("healthy1.ktr", "healthy2.ktr")
GATE = "20%"
KEPT = (TRACE, *HEALTHY, "answer.txt", "answer.json", "log")


class Grade(StrEnum):
    NAMED = "NAMED"
    MISSED = "MISSED"
    WRONG = "WRONG"
    BROKEN = "BROKEN"
    SKIPPED = "SKIPPED"


@dataclass
class Result:
    grade: Grade
    # The headline, or why there is none.
    text: str
    # What a headline that is not NAMED got wrong or lacks.
    remark: str = ""
    # The contents of those of KEPT that the run made, by name.
    files: dict[str, bytes] = field(default_factory=dict)


def grade(kinds: Sequence[str], answer: Answer, text: str, report: dict[str, Any]) -> Result:
    """Grades what `why` printed, as `text` and as a JSON `report`."""
    lines = text.split("\n\n")[0].splitlines()[:HEADLINE_LINES]
    headline = " ".join(lines)[:HEADLINE_CHARACTERS]
    found = report.get("verdict") == "found"
    kind = report["findings"][0]["kind"] if found else report.get("verdict")
    other_kind = [] if kind in kinds else [f"it is {' or '.join(kinds)}, not {kind}"]
    decoys = [f"it names the decoy {p}" for p in answer.never if re.search(p, headline)]
    lacks = [f"it lacks {p}" for p in answer.says if not re.search(p, headline)]
    remark = "; ".join(other_kind + decoys + lacks)
    if decoys or (found and other_kind):
        return Result(Grade.WRONG, headline, remark)
    return Result(Grade.MISSED if remark else Grade.NAMED, headline, remark)


def grade_diff(
    kinds: Sequence[str], answer: Answer, diff: dict[str, Any], gates: set[int]
) -> Result:
    """Grades `diff` of a healthy run and a faulty one, and the statuses of two healthy ones."""
    first = diff["changes"][0]
    report = {"verdict": "found" if diff["verdict"] == "slower" else "same", "findings": [first]}
    result = grade(kinds, answer, first["text"], report)
    result.text = " ".join(diff["answer"])
    if gates != {0}:
        return Result(Grade.WRONG, result.text, f"two healthy runs fail a gate of {GATE}")
    return result


def run(case: Case, ktrail: Path, keep_files: bool, is_diff: bool = False) -> Result:
    # The folder's name is random, so that no path in a headline gives the cause away.
    with tempfile.TemporaryDirectory() as folder:
        try:
            result = (_diff_in if is_diff else _run_in)(Scene(Path(folder)), case, ktrail)
        except Skipped as reason:
            result = Result(Grade.SKIPPED, str(reason))
        except (Broken, OSError, json.JSONDecodeError, subprocess.TimeoutExpired) as error:
            result = Result(Grade.BROKEN, str(error))
        if keep_files:
            files = (Path(folder, name) for name in KEPT)
            result.files = {file.name: file.read_bytes() for file in files if file.exists()}
        return result


def _record(scene: Scene, case: Case, ktrail: Path) -> Answer:
    try:
        answer = case.plant(scene)
        scene.run(ktrail, *answer.recorder, "-o", TRACE, *answer.target)
        scene.check()
        return answer
    finally:
        scene.end()


def _diff_in(scene: Scene, case: Case, ktrail: Path) -> Result:
    for name in HEALTHY:
        with tempfile.TemporaryDirectory() as folder:
            _record(Scene(Path(folder), is_faulty=False), case, ktrail)
            shutil.move(Path(folder, TRACE), scene.folder / name)
    answer = _record(scene, case, ktrail)
    (scene.folder / "answer.txt").write_text(scene.run(ktrail, "diff", HEALTHY[0], TRACE))
    report = scene.run(ktrail, "diff", HEALTHY[0], TRACE, "--json")
    (scene.folder / "answer.json").write_text(report)
    gates = {
        subprocess.run(
            [ktrail, "diff", *pair, "--fail-above", GATE], cwd=scene.folder, capture_output=True
        ).returncode
        for pair in (HEALTHY, HEALTHY[::-1])
    }
    return grade_diff(case.kinds, answer, json.loads(report), gates)


def _run_in(scene: Scene, case: Case, ktrail: Path) -> Result:
    answer = _record(scene, case, ktrail)
    text = scene.run(ktrail, "why", TRACE)
    (scene.folder / "answer.txt").write_text(text)
    report = scene.run(ktrail, "why", TRACE, "--json")
    (scene.folder / "answer.json").write_text(report)
    return grade(case.kinds, answer, text, json.loads(report))
