"""The other end of a socket or a pipe, and the network between."""

import os
import time

from case import Answer, attach, case, command
from scene import Scene
from servers import http_server, load, memcached, python


@case("peer", has_twin=True)
def curl_slow_server(s: Scene) -> Answer:
    """A script fetches from two servers with curl. One takes 400 ms to answer."""
    fast, slow = s.port(), s.port()
    s.serve(fast, *http_server(s, "a.py", "def work(): pass"), fast)
    s.serve(slow, *http_server(s, "b.py", f"def work(): time.sleep({s.either(0.4, 0.04)})"), slow)
    source = f"""
        for port in {fast} {slow} {fast} {slow} {fast} {slow}; do
            curl -qsSf --noproxy '*' -o /dev/null http://127.0.0.1:$port/ || exit
        done
    """
    return Answer(command(s.script("fetch.sh", source)), [f":{slow}"], never=[f":{fast}"])


@case("peer")
def slow_pipe_reader(s: Scene) -> Answer:
    """tar writes to a pipe whose reader, which is not traced, takes 64 kB every 50 ms."""
    s.run("truncate", "-s", "1G", "volume.img")
    source = """
        import os, time
        while os.read(0, 65536): time.sleep(.05)
    """
    reading, writing = os.pipe()
    s.start(python(s, "uploader", source), stdin=reading)
    pid = s.start("tar", "cf", "-", "volume.img", stdout=writing)
    os.close(reading)
    os.close(writing)
    time.sleep(0.3)
    return Answer(attach(pid), ["uploader"])


@case("peer")
def slow_dependency_in_tail(s: Scene) -> Answer:
    """Each request asks memcached five times and a Unix socket once. That socket's server, which
    is not traced, takes 150 ms over one request in ten."""
    back = """
        import itertools, service, time
        calls = itertools.count()
        service.serve_threads(lambda: next(calls) % 10 == 9 and time.sleep(.15))
    """
    front = """
        import functools, service, sys
        connection = functools.cache(service.connect)
        def page():
            for _ in range(5): service.ask(connection(sys.argv[2]))
            service.ask(connection(sys.argv[3]))
        service.serve_forks(page, 2)
    """
    port, cache, auth = s.port(), s.port(), s.folder / "auth.sock"
    memcached(s, cache)
    s.serve(auth, python(s, "authd", back), auth)
    pid = s.serve(port, python(s, "shop", front), port, cache, auth)
    load(s, port, connections=2, pause_ms=10)
    return Answer(attach(pid), [r"auth\.sock|authd"], never=[f":{cache}"])


@case("network")
def accept_queue_full(s: Scene) -> Answer:
    """A server with a backlog of 1 accepts every 100 ms. A client that opens a pool of connections
    has its SYNs dropped, and waits a second to send each again."""
    server = """
        import service, time
        listener, connections = service.listen(backlog=1), []
        while True: connections.append(listener.accept()); time.sleep(.1)
    """
    port = s.port()
    client = f"""
        import service
        pool = [service.connect("{port}") for _ in range(7)]
    """
    s.serve(port, python(s, "broker", server), port)
    says = [f":{port}", "(?i)accept|backlog|listen"]
    return Answer(command(python(s, "producer", client)), says)
