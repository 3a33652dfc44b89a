"""client.py ADDRESS CONNECTIONS PAUSE_MS SECONDS

Each connection sends a request, waits for the reply, and pauses. The client ends after SECONDS or
on SIGINT, and prints the latency that it saw, which is a check on the case and on ktrail.
"""

import os
import sys
import threading
import time
from contextlib import suppress

from service import ask, connect

address, connections, pause_ms, seconds = sys.argv[1:]
latencies_ms: list[float] = []
answered = threading.Event()


def keep_asking() -> None:
    with suppress(ConnectionError), connect(address) as connection:
        while True:
            start = time.monotonic()
            ask(connection)
            latencies_ms.append((time.monotonic() - start) * 1000)
            answered.set()
            if float(pause_ms):
                time.sleep(float(pause_ms) / 1000)


threads = [threading.Thread(target=keep_asking, daemon=True) for _ in range(int(connections))]
for thread in threads:
    thread.start()
with suppress(KeyboardInterrupt):
    if not answered.wait(float(seconds)):
        sys.exit(f"{address} does not answer")
    os.write(1, f"{address} answers\n".encode())
    threads[0].join(float(seconds))
    if not threads[0].is_alive():
        sys.exit(f"{address} closed a connection")
if times := sorted(latencies_ms):
    median, p99 = times[len(times) // 2], times[len(times) * 99 // 100]
    mean = sum(times) / len(times)
    print(f"client: {len(times)} requests, mean {mean:.2f} ms, median {median:.2f}, p99 {p99:.2f}")
