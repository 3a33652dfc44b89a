"""Plants faults, runs `ktrail why` on each, and grades the headline. See docs/score.md.

`cargo xtask score` installs what the cases need, and runs this as root.
"""

import argparse
import difflib
import itertools
import signal
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import grading
import guest
from case import SETS, Case, all_cases
from grading import Grade, Result


@dataclass(init=False)
class Options:
    names: list[str]
    sets: list[str]
    only_list: bool
    diff: bool
    ktrail: Path
    xtask: Path
    kvm: bool
    runs: int
    keep: Path | None


def parse_options() -> Options:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="CASE")
    parser.add_argument("--set", dest="sets", action="append", choices=SETS, default=[])
    parser.add_argument("--list", dest="only_list", action="store_true")
    parser.add_argument("--diff", action="store_true", help="grade `ktrail diff` instead")
    parser.add_argument("--ktrail", type=Path, required="--list" not in sys.argv)
    parser.add_argument("--xtask", type=Path, default="xtask", help="it boots the VM")
    parser.add_argument("--kvm", action="store_true", help="the VM runs under KVM")
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--keep", type=Path)
    return parser.parse_args(namespace=Options())


def choose(names: list[str], sets: list[str]) -> list[Case]:
    cases = all_cases()
    known = [case.name for case in cases]
    for name in names:
        if name not in known:
            near = " or ".join(difflib.get_close_matches(name, known))
            hint = f"did you mean {near}?" if near else "--list shows them"
            sys.exit(f"no case is named {name}; {hint}")
    return [case for case in cases if case.name in names or case.set in sets or not names + sets]


def results(cases: list[Case], options: Options) -> Iterator[tuple[Case, Result]]:
    ktrail, keep_files = options.ktrail.absolute(), options.keep is not None
    cases = cases * options.runs
    for case in cases:
        if case.set != "vm":
            yield case, grading.run(case, ktrail, keep_files, options.diff)
    in_vm = [case for case in cases if case.set == "vm" and "steal" not in case.kinds]
    yield from zip(in_vm, guest.run(in_vm, ktrail, keep_files, options.xtask), strict=True)
    # Virtual CPUs that share one real CPU steal from each other. That would spoil the other cases.
    stolen = [case for case in cases if "steal" in case.kinds]
    if options.kvm:
        crowded = guest.run(stolen, ktrail, keep_files, options.xtask, one_cpu=True)
        yield from zip(stolen, crowded, strict=True)
    else:
        reason = "this machine has no KVM, and an emulator reports no stolen time"
        yield from zip(stolen, itertools.repeat(Result(Grade.SKIPPED, reason)))


def keep(result: Result, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name in grading.KEPT:
        # A file of an earlier run must not pass for one of this run.
        (folder / name).unlink(missing_ok=True)
        if name in result.files:
            (folder / name).write_bytes(result.files[name])


def totals(grades: dict[Case, list[Grade]]) -> str:
    """A table with a row for each set, and another for its cases that are about a runtime."""
    rows: dict[str, list[list[Grade]]] = defaultdict(list)
    for case in sorted(grades, key=lambda case: (SETS.index(case.set), case.needs_runtime)):
        rows[case.set + (", runtimes" if case.needs_runtime else "")].append(grades[case])
    rows["all"] = list(grades.values())
    lines = [f"{'':18}" + "".join(f"{title:>9}" for title in Grade) + "  named in every run"]
    for title, cases in rows.items():
        counts = Counter(itertools.chain(*cases))
        ran = [set(runs) for runs in cases if set(runs) != {Grade.SKIPPED}]
        cells = "".join(f"{counts[grade]:9}" for grade in Grade)
        lines.append(f"{title:18}{cells}  {ran.count({Grade.NAMED})} of {len(ran)}")
    for grade in Grade.MISSED, Grade.WRONG, Grade.BROKEN:
        if names := [case.name for case, runs in grades.items() if grade in runs]:
            lines.append(f"{grade}: {' '.join(names)}")
    return "\n".join(lines)


def main() -> int:
    options = parse_options()
    # A reader such as `head` may leave early. Nothing is printed while a case runs on this machine.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    cases = choose(options.names, options.sets)
    if options.diff and not (cases := [case for case in cases if case.has_twin]):
        sys.exit("none of those cases has a healthy twin; --diff --list shows those that do")
    if options.only_list:
        for case in cases:
            kinds = ",".join(case.kinds) + ("*" if case.needs_runtime else "")
            print(f"{case.set:9}{case.name:28}{kinds:16}{case.cause}")
        return 0
    # These signals unwind as Ctrl-C does, so the running case ends its processes.
    for stop in signal.SIGTERM, signal.SIGHUP:
        signal.signal(stop, signal.default_int_handler)
    grades: dict[Case, list[Grade]] = defaultdict(list)
    for case, result in results(cases, options):
        grades[case].append(result.grade)
        print(f"{result.grade:8}{case.name}: {result.text}", flush=True)
        if result.remark:
            print(f"{'':8}({result.remark})", flush=True)
        if options.keep:
            run = f".{len(grades[case])}" if options.runs > 1 else ""
            keep(result, options.keep / f"{case.name}{run}")
    print(f"\n{totals(grades)}")
    return 0 if set(itertools.chain(*grades.values())) <= {Grade.NAMED, Grade.SKIPPED} else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
