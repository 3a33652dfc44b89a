"""Tests of the score itself. They need neither root nor ktrail."""

import os
import tempfile
import unittest
from pathlib import Path

import grading
import guest
import score
from case import KINDS, VERDICTS, Answer, Case, all_cases, attach
from grading import Grade, Result
from scene import Scene

ANSWER = Answer([], says=["orders.db", "backup"], never=[":6379"])
RIGHT = "It waited for orders.db,\nwhich backup held."


def grade(text: str, verdict: str, *findings: str, kinds: str = "lock peer") -> Grade:
    report = {"verdict": verdict, "findings": [{"kind": kind} for kind in findings]}
    return grading.grade(kinds.split(), ANSWER, text, report).grade


class Grading(unittest.TestCase):
    def test_a_right_kind_with_every_name_is_named(self) -> None:
        self.assertEqual(grade(RIGHT, "found", "peer", "disk"), Grade.NAMED)
        self.assertEqual(grade(RIGHT, "idle", kinds="idle"), Grade.NAMED)

    def test_only_the_start_of_the_first_paragraph_counts(self) -> None:
        for between in "\n\n", "\nmore" * 5 + "\n", "." * 600:
            self.assertEqual(grade(f"orders.db{between}backup", "found", "lock"), Grade.MISSED)

    def test_a_verdict_without_a_finding_is_a_miss(self) -> None:
        self.assertEqual(grade(RIGHT, "unknown"), Grade.MISSED)

    def test_another_first_finding_or_a_decoy_is_wrong(self) -> None:
        self.assertEqual(grade(RIGHT, "found", "disk", "lock"), Grade.WRONG)
        self.assertEqual(grade(RIGHT, "found", "lock", kinds="healthy"), Grade.WRONG)
        self.assertEqual(grade(RIGHT + " And :6379.", "found", "lock"), Grade.WRONG)

    def test_a_diff_needs_its_first_change_right_and_healthy_runs_that_pass(self) -> None:
        def grade_diff(verdict: str, kind: str, *gates: int) -> Grade:
            diff = {"verdict": verdict, "answer": [], "changes": [{"kind": kind, "text": RIGHT}]}
            return grading.grade_diff(["lock"], ANSWER, diff, set(gates)).grade

        self.assertEqual(grade_diff("slower", "lock", 0), Grade.NAMED)
        self.assertEqual(grade_diff("same", "lock", 0), Grade.MISSED)
        self.assertEqual(grade_diff("slower", "disk", 0), Grade.WRONG)
        self.assertEqual(grade_diff("slower", "lock", 0, 3), Grade.WRONG)

    def test_a_case_counts_only_if_every_run_names_it(self) -> None:
        first, second, third = all_cases()[:3]
        named, skipped = [Grade.NAMED] * 2, [Grade.SKIPPED] * 2
        table = score.totals({first: named, second: [Grade.NAMED, Grade.WRONG], third: skipped})
        self.assertRegex(table, rf"all +3 +0 +1 +0 +2 +1 of 2\nWRONG: {second.name}$")

    def test_a_result_crosses_the_console(self) -> None:
        result = Result(Grade.MISSED, "two\nlines \u00b5s", "it lacks x", {"t.ktr": b"\0\xff\n"})
        line = guest.encode(result)
        self.assertEqual(guest.decode(line), result)
        self.assertEqual(guest.decode(line[:-9]).grade, Grade.BROKEN)


class Cases(unittest.TestCase):
    def test_every_kind_and_verdict_has_two(self) -> None:
        kinds = [case.kinds[0] for case in all_cases()]
        self.assertEqual([kind for kind in KINDS + VERDICTS if kinds.count(kind) < 2], [])

    def test_the_manual_lists_each(self) -> None:
        manual = (Path(__file__).parents[2] / "docs/score.md").read_text()
        self.assertEqual([case.name for case in all_cases() if f"`{case.name}`" not in manual], [])

    def test_one_whose_load_fails_is_broken_and_leaves_no_process(self) -> None:
        pids = []

        def plant(s: Scene) -> Answer:
            pids.append(s.start("sh", "-c", "trap '' INT; exec sleep 60"))
            s.start("sh", "-c", "echo no such table; exit 3")
            s.wait_for("a line that never comes")
            return Answer(attach(*pids))

        with tempfile.TemporaryDirectory() as empty:
            result = grading.run(Case(plant, ["sleep"], False), Path(empty, "ktrail"), True)
        self.assertEqual(
            (result.grade, result.text), (Grade.BROKEN, "sh failed (3): no such table")
        )
        self.assertEqual(list(result.files), ["log"])
        self.assertRaises(ProcessLookupError, os.kill, pids[0], 0)
