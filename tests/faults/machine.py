"""Limits, kernel settings and the slow disk. They change the whole system, so need the VM."""

import os
import tempfile
from pathlib import Path

from scene import IN_VM, Broken, Scene, Word

CGROUPS = Path("/sys/fs/cgroup")
DISK = Path("/disk")


def _need_the_vm() -> None:
    if not IN_VM:
        raise Broken("this case changes the whole system, so it runs only in the VM")


def cgroup(s: Scene, name: str, limits: dict[str, str] | None = None) -> Path:
    """Makes a cgroup whose parent exists. `limits` has the text for each of its control files."""
    _need_the_vm()
    folder = CGROUPS / name
    (folder.parent / "cgroup.subtree_control").write_text("+cpu +io +memory")
    folder.mkdir()

    def remove() -> None:
        events = folder / "cgroup.events"
        s.wait_until(lambda: "populated 0" in events.read_text(), f"{name} still has processes")
        folder.rmdir()

    s.cleanup.callback(remove)
    for file, text in (limits or {}).items():
        (folder / file).write_text(text)
    return folder


def inside(cgroup: Path, *words: Word) -> list[Word]:
    """A command that joins a cgroup before it starts, so that all its memory is charged there."""
    return ["sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', cgroup, *words]


def limit_dirty_pages(s: Scene, size: int) -> None:
    _need_the_vm()
    # The kernel keeps either a size or a ratio, so writing the old ratio undoes the limit.
    ratio = Path("/proc/sys/vm/dirty_ratio")
    s.cleanup.callback(ratio.write_text, ratio.read_text())
    Path("/proc/sys/vm/dirty_bytes").write_text(str(size))


def on_disk(s: Scene) -> Path:
    """An empty folder on the slow disk. The scene's own folder, with the trace, is in memory."""
    _need_the_vm()
    if not DISK.is_mount():
        raise Broken(f"the VM has no disk at {DISK}")
    return Path(s.cleanup.enter_context(tempfile.TemporaryDirectory(dir=DISK)))


def disk_number() -> str:
    """The slow disk, as io.max names it."""
    device = DISK.stat().st_dev
    return f"{os.major(device)}:{os.minor(device)}"


def swap_number() -> str:
    """The disk that holds swap, as io.max names it."""
    areas = Path("/proc/swaps").read_text().splitlines()[1:]
    if not areas:
        raise Broken("the VM has no swap")
    return Path("/sys/block", Path(areas[0].split()[0]).name, "dev").read_text().strip()
