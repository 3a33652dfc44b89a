"""Faults inside a language's runtime."""

from case import Answer, attach, case
from scene import LIFETIME, Scene
from servers import load, python


@case("gc", needs_runtime=True)
def node_gc(s: Scene) -> Answer:
    """A Node.js job keeps replacing a cache that fills most of its heap, so the collector takes
    most of its time."""
    source = f"""
        const cache = new Array(500000).fill(null);
        function refill() {{
            for (let id = 0; id < cache.length; id++)
                cache[id] = {{ id, tags: [{{ id }}, {{ id }}] }};
        }}
        refill();
        require('fs').writeSync(1, 'filled\\n');
        while (process.uptime() < {LIFETIME}) refill();
    """
    small_heap = ["--max-old-space-size=128", "--max-semi-space-size=1"]
    pid = s.start("node", *small_heap, "--v8-pool-size=1", s.write("index.js", source))
    s.wait_for("filled")
    return Answer(attach(pid), [r"(?i)garbage|\bGC\b|collector"])


@case("runtime", "lock", needs_runtime=True)
def asyncio_semaphore(s: Scene) -> Answer:
    """Twelve coroutines queue on an asyncio semaphore. The kernel sees only an event loop that
    waits with requests open."""
    source = """
        import asyncio, service
        slots = asyncio.Semaphore(1)
        async def handle(reader, writer):
            while await reader.readline():
                async with slots: await asyncio.sleep(.005)
                writer.write(service.REPLY)
        async def main():
            server = await asyncio.start_server(handle, sock=service.listen())
            await server.serve_forever()
        asyncio.run(main())
    """
    port = s.port()
    pid = s.serve(port, python(s, "api", source), port)
    load(s, port, connections=12)
    return Answer(attach(pid), ["(?i)asyncio|coroutine|event loop"])
