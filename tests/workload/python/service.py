"""Computes under a stack as deep as a web framework's, and prints what one repetition takes."""

import json
import sys
import time

DEPTH = 40
RECORD = {"id": 7, "tags": ["a", "b", "c"], "scores": list(range(20))}


def handle():
    record = json.loads(json.dumps(RECORD))
    return sum(score * score for score in sorted(record["scores"], reverse=True))


def middleware(depth):
    return middleware(depth - 1) if depth else [handle() for _ in range(10)]


repetitions = int(sys.argv[1])
start = time.perf_counter_ns()
for _ in range(repetitions):
    middleware(DEPTH)
print("ns_each", (time.perf_counter_ns() - start) // repetitions)
print("cpu_ns", time.process_time_ns(), flush=True)
