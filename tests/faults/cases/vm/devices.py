"""A slow disk, and a network that loses packets."""

import time
from pathlib import Path

from case import Answer, attach, case
from machine import cgroup, disk_number, inside, limit_dirty_pages, on_disk
from scene import Scene
from servers import load, python

DD = "/usr/bin/dd"


def uncached_file(s: Scene, file: Path, megabytes: int) -> Path:
    s.run(DD, "if=/dev/zero", f"of={file}", "bs=1M", f"count={megabytes}", "oflag=direct")
    return file


@case("disk")
def reads_over_io_max(s: Scene) -> Answer:
    """gzip reads a file at the 400 kB a second that io.max allows."""
    file = uncached_file(s, on_disk(s) / "events.log", 64)
    group = cgroup(s, "archive", {"io.max": f"{disk_number()} rbps=400000"})
    pid = s.start(*inside(group, "sh", "-c", 'exec /usr/bin/gzip -1 <"$0" >/dev/null', file))
    time.sleep(1)
    return Answer(attach(pid, seconds=3), [r"events\.log"])


@case("disk")
def dirty_page_throttling(s: Scene) -> Answer:
    """dd dirties pages faster than they are written back, so the kernel pauses its writes."""
    file = on_disk(s) / "export.bin"
    limit_dirty_pages(s, 4 << 20)
    group = cgroup(s, "batch", {"io.max": f"{disk_number()} wbps=2000000"})
    pid = s.start(*inside(group, DD, "if=/dev/zero", f"of={file}", "bs=256k"))
    time.sleep(2)
    return Answer(attach(pid, seconds=3), [r"export\.bin", "(?i)dirty|write-?back|written back"])


@case("disk")
def reads_behind_scan(s: Scene) -> Answer:
    """A service's small reads queue behind six processes, not traced, that scan the same disk."""
    folder = on_disk(s)
    index, image = uncached_file(s, folder / "mail.idx", 8), uncached_file(s, folder / "img", 128)
    source = f"""
        import mmap, os, random, service
        file, page = os.open("{index}", os.O_RDONLY | os.O_DIRECT), mmap.mmap(-1, 4096)
        def find():
            for _ in range(4): os.preadv(file, [page], 4096 * random.randrange(2048))
        service.serve_threads(find)
    """
    port = s.port()
    pid = s.serve(port, python(s, "imap", source), port)
    load(s, port, pause_ms=10)
    scan = (
        f"while {s.named('scrubber', DD)} if={image} of=/dev/null bs=512k iflag=direct; do :; done"
    )
    for _ in range(6):
        s.start("sh", "-c", scan)
    time.sleep(1)
    return Answer(attach(pid, seconds=3), [r"mail\.idx", "scrubber"])


@case("sync")
def journal_commits(s: Scene) -> Answer:
    """Each request appends to a file and syncs it ten times, and each sync commits ext4's journal
    to a slow disk."""
    source = f"""
        import os, service
        file = os.open("{on_disk(s)}/queue.wal", os.O_WRONLY | os.O_CREAT)
        def enqueue():
            for _ in range(10): os.write(file, b"message\\n"); os.fsync(file)
        service.serve_threads(enqueue)
    """
    port = s.port()
    pid = s.serve(port, python(s, "spooler", source), port)
    load(s, port)
    return Answer(attach(pid, seconds=3), [r"queue\.wal"])


@case("network")
def packet_loss(s: Scene) -> Answer:
    """One packet in four to a quick server is lost, so its client waits for retransmissions."""
    # A socket filter drops the packets, since netem would need a kernel module.
    source = """
        import array, service, socket, struct
        SO_ATTACH_FILTER, LOAD, JUMP_IF_ANY_BIT, RETURN, RANDOM = 26, 0x20, 0x45, 0x06, 0xfffff038
        steps = [(LOAD, 0, 0, RANDOM), (JUMP_IF_ANY_BIT, 0, 1, 3), (RETURN, 0, 0, 65535),
                 (RETURN, 0, 0, 0)]
        code = array.array("B", b"".join(struct.pack("HBBI", *step) for step in steps))
        connection, _ = service.listen().accept()
        program = struct.pack("HP", len(steps), code.buffer_info()[0])
        connection.setsockopt(socket.SOL_SOCKET, SO_ATTACH_FILTER, program)
        service.answer(connection, lambda: None)
    """
    port = s.port()
    s.serve(port, python(s, "prices", source), port)
    pid = load(s, port)
    return Answer(attach(pid, seconds=3), [f":{port}", "(?i)retransmi|resent|packet"])
