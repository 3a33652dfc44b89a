"""Reads, writes, syncs and page faults."""

from case import Answer, attach, case, command
from scene import LIFETIME, Scene
from servers import c_service, load, python


def file_on_disk(s: Scene, name: str, megabytes: int) -> None:
    """A file that is not in the page cache."""
    s.run("dd", "if=/dev/zero", f"of={name}", "bs=1M", f"count={megabytes}", "oflag=direct")


@case("small_io")
def shell_reads_bytes(s: Scene) -> Answer:
    """The shell's `read` takes a file of 2,000,000 bytes one byte at a time."""
    s.write("hosts.txt", ("x" * 199 + "\n") * 10_000)
    script = s.script("count.sh", "while read -r line; do :; done <hosts.txt")
    return Answer(command(script), [r"hosts\.txt", r"\b2,?000,?0\d\d\b|\b(1|1\.0|one)[ -](byte|B)"])


@case("small_io")
def dd_tiny_blocks(s: Scene) -> Answer:
    """A dd that is already running copies eight bytes at a time."""
    s.run("truncate", "-s", "1G", "dump.bin")
    pid = s.start("timeout", LIFETIME, "dd", "if=dump.bin", "of=copy.bin", "bs=8")
    return Answer(attach(pid), [r"(dump|copy)\.bin", r"\b(8|8\.0|eight)[ -](byte|B)"])


@case("sync")
def synchronous_writes(s: Scene) -> Answer:
    """dd opens its output with O_DSYNC, so each of 2,000 writes waits for the disk. It never calls
    fsync."""
    script = s.script("prepare.sh", "dd if=/dev/zero of=segment.bin bs=16k count=2000 oflag=dsync")
    return Answer(command(script), [r"segment\.bin", r"\b(2,?00|1,?99)\d\b"])


@case("sync")
def chain_ends_in_fsync(s: Scene) -> Answer:
    """A front end waits for a second service, which syncs a log 60 times for each request. Both
    are traced."""
    back = """
        int file;
        void work(void) {
            for (int i = 0; i < 60; i++) { write(file, "entry\\n", 6); fsync(file); }
        }
        int main(int argc, char **argv) {
            file = creat("ledger.log", 0600);
            serve_forks(argv[1], 1);
        }
    """
    front = """
        import service, sys
        ledger = service.connect(sys.argv[2])
        service.serve_threads(lambda: service.ask(ledger))
    """
    port, address = s.port(), s.folder / "books.sock"
    back_pid = s.serve(address, c_service(s, "books", back), address)
    front_pid = s.serve(port, python(s, "checkout", front), port, address)
    load(s, port)
    return Answer(attach(front_pid, back_pid), [r"ledger\.log"])


@case("disk")
def uncached_reads(s: Scene) -> Answer:
    """perl reads 8,000 records at random from a file that is not in memory."""
    file_on_disk(s, "archive.dat", 256)
    source = """
        open my $file, '<', 'archive.dat' or die $!;
        srand 1;
        for (1 .. 8000) {
            sysseek $file, 16384 * int(rand 16384), 0;
            sysread $file, my $record, 16384;
        }
    """
    return Answer(command(s.script("lookup", source, "/usr/bin/perl")), [r"archive\.dat"])


@case("page_fault")
def service_maps_cold_file(s: Scene) -> Answer:
    """Each request touches 400 pages of a mapped file, which another process keeps evicting."""
    file_on_disk(s, "tiles.dat", 128)
    source = """
        import mmap, random, service
        file = open("tiles.dat", "rb")
        def render():
            with mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as tiles:
                tiles.madvise(mmap.MADV_RANDOM)
                for _ in range(400): tiles[random.getrandbits(27)]
        service.serve_threads(render)
    """
    evictor = """
        import os, time
        file = os.open("tiles.dat", os.O_RDONLY)
        while True: os.posix_fadvise(file, 0, 0, os.POSIX_FADV_DONTNEED); time.sleep(.3)
    """
    port = s.port()
    pid = s.serve(port, python(s, "maps", source), port)
    s.start(python(s, "evictor", evictor))
    load(s, port)
    return Answer(attach(pid), [r"tiles\.dat"])
