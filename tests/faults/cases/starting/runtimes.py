"""Faults in Python, Go, Java and Node.js programs."""

import time

from case import Answer, attach, case
from scene import PYTHON, Scene, Word
from servers import http_load, http_server

GO_SERVER = """package main
import ("net/http"; "os"; "sync"; "time")
var mu sync.Mutex
var _ = time.Now
%s
func main() {
    http.ListenAndServe("127.0.0.1:"+os.Args[1], http.HandlerFunc(
        func(w http.ResponseWriter, r *http.Request) { work(); w.Write([]byte("ok")) }))
}
"""
JAVA_SERVER = """import com.sun.net.httpserver.*; import java.net.*; import java.util.*;
public class Service {
    %s
    public static void main(String[] a) throws Exception {
        HttpServer s = HttpServer.create(
            new InetSocketAddress("127.0.0.1", Integer.parseInt(a[0])), 50);
        s.createContext("/", e -> {
            work();
            e.sendResponseHeaders(200, 2); e.getResponseBody().write("ok".getBytes()); e.close();
        });
        s.setExecutor(java.util.concurrent.Executors.newFixedThreadPool(4));
        s.start(); background();
    }
}
"""


def web(s: Scene, connections: int, *program: Word, pause_ms: int = 0) -> list[Word]:
    """Starts an HTTP server under load, and returns it as a target."""
    port = s.port()
    pid = s.serve(port, *program, port)
    http_load(s, port, connections, pause_ms)
    return attach(pid, seconds=3)


@case("lock", "compute", needs_runtime=True)
def python_gil(s: Scene) -> Answer:
    """A background thread computes, so each request waits for the GIL several times."""
    source = """
        def work(): pass
        def crunch():
            x = 0
            while True: x += 1
        threading.Thread(target=crunch, daemon=True).start()
    """
    return Answer(web(s, 2, *http_server(s, "s.py", source)), ["GIL", "crunch"])


@case("deadlock", "lock", needs_runtime=True)
def python_deadlock(s: Scene) -> Answer:
    """Two threads took two locks in opposite orders before the trace began."""
    source = """
        import threading, time
        a, b = threading.Lock(), threading.Lock()
        def settle():
            with b: time.sleep(.2); a.acquire()
        def transfer():
            with a: time.sleep(.2); b.acquire()
        threading.Thread(target=settle).start(); transfer()
    """
    pid = s.start(PYTHON, s.write("s.py", source))
    time.sleep(1)
    return Answer(attach(pid, seconds=1), ["transfer|settle"])


@case("runtime", "lock", needs_runtime=True)
def go_mutex(s: Scene) -> Answer:
    """Goroutines queue on one mutex. The kernel cannot see that, so the honest answer is a wait
    inside the runtime."""
    source = "func work() { mu.Lock(); time.Sleep(5 * time.Millisecond); mu.Unlock() }"
    return Answer(web(s, 16, s.go(GO_SERVER % source)), [r"Go\b|goroutine"])


@case("gc", needs_runtime=True)
def go_gc(s: Scene) -> Answer:
    """GOGC=5 over a heap of pointers keeps the collector running."""
    source = """
        type node struct{ a, b *node }
        var live, junk = tree(20), []byte{}
        func tree(d int) *node { if d == 0 { return nil }; return &node{tree(d - 1), tree(d - 1)} }
        func work() { junk = make([]byte, 256<<10) }
    """
    return Answer(web(s, 2, "env", "GOGC=5", s.go(GO_SERVER % source)), ["(?i)garbage|GC"])


@case("lock", needs_runtime=True)
def java_monitor(s: Scene) -> Answer:
    """Four workers queue on a synchronized method that computes for 10 ms. The JVM has no special
    flags."""
    source = """
        static long x;
        static void background() {}
        static synchronized void work() {
            for (long t = System.nanoTime(); System.nanoTime() - t < 10_000_000;)
                for (int i = 0; i < 5000; i++) x = x * 31 + i;
        }
    """
    java = s.java(JAVA_SERVER % source)
    return Answer(web(s, 4, *java, "Service"), ["(?i)monitor|synchronized"])


@case("gc", needs_runtime=True)
def java_gc(s: Scene) -> Answer:
    """A full collection stops the world twice a second. The median request is fast."""
    source = """
        static List<int[]> live = new ArrayList<>();
        static { for (int i = 0; i < 3000000; i++) live.add(new int[2]); }
        static void work() {}
        static void background() throws Exception { for (;;) { Thread.sleep(400); System.gc(); } }
    """
    java = s.java(JAVA_SERVER % source)
    target = web(s, 2, *java, "-XX:+UseSerialGC", "Service", pause_ms=10)
    return Answer(target, ["(?i)garbage|GC"])


@case("compute")
def node_blocked_loop(s: Scene) -> Answer:
    """One request in 50 runs 150 ms of JavaScript on the event loop."""
    source = """
        let n = 0;
        function renderReport() {
            let x = 0;
            for (const t = Date.now(); Date.now() - t < 150;)
                for (let i = 0; i < 1e5; i++) x += Math.sqrt(i);
            return x
        }
        require('http').createServer((q, r) => { if (++n % 50 == 0) renderReport(); r.end('ok') })
            .listen(process.argv[2], '127.0.0.1')
    """
    target = web(s, 2, "node", "--perf-basic-prof", s.write("s.js", source), pause_ms=20)
    return Answer(target, ["renderReport"])
