"""What a case is: a function that plants a fault and returns the right answer."""

import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from scene import Scene, Word

# The folders of cases/, in the order in which they run.
SETS = ("starting", "added", "vm")
KINDS = (
    "compute small_io retry spawn serial cpu_wait cpu_quota steal sleep sync disk page_fault "
    "memory lock deadlock gc runtime peer network stopped"
).split()
# The verdicts that come with no finding.
VERDICTS = ["healthy", "idle", "unknown"]


@dataclass(frozen=True)
class Answer:
    """How to record a planted fault, and what the headline must say of it."""

    # What a user would type after `ktrail why`.
    target: Sequence[Word]
    # Regular expressions. The headline matches each of `says`, and none of the decoys in `never`.
    says: Sequence[str] = ()
    never: Sequence[str] = ()
    # Another way to record, for a case about a trace that lacks the facts.
    recorder: Sequence[str] = ("why",)


Plant = Callable[[Scene], Answer]


@dataclass(frozen=True)
class Case:
    plant: Plant
    # The right values of the first finding's kind, or of the verdict where there is no finding.
    kinds: Sequence[str]
    # The kernel's facts are not enough: the answer needs knowledge of a language's runtime.
    needs_runtime: bool
    # It can also run without its fault: see `Scene.either`.
    has_twin: bool = False

    @property
    def name(self) -> str:
        return self.plant.__name__

    @property
    def set(self) -> str:
        return self.plant.__module__.split(".")[1]

    @property
    def cause(self) -> str:
        return " ".join((self.plant.__doc__ or "").split())


_registered: dict[str, Case] = {}


def case(
    *kinds: str, needs_runtime: bool = False, has_twin: bool = False
) -> Callable[[Plant], Plant]:
    """Registers a case. The docstring of its function is the true cause."""

    def register(plant: Plant) -> Plant:
        if plant.__name__ in _registered:
            raise ValueError(f"two cases are named {plant.__name__}")
        if not kinds or not set(kinds) <= {*KINDS, *VERDICTS}:
            raise ValueError(f"{plant.__name__} needs known kinds, and has {kinds}")
        _registered[plant.__name__] = Case(plant, kinds, needs_runtime, has_twin)
        return plant

    return register


def all_cases() -> list[Case]:
    for folder in SETS:
        for file in sorted((Path(__file__).parent / "cases" / folder).glob("*.py")):
            importlib.import_module(f"cases.{folder}.{file.stem}")
    return list(_registered.values())


def attach(*pids: int, seconds: int = 2) -> list[Word]:
    return ["-d", f"{seconds}s", "-p", ",".join(map(str, pids))]


def command(*words: Word) -> list[Word]:
    return ["-d", "20s", "--", *words]
