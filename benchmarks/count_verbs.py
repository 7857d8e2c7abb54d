#!/usr/bin/env python3
"""Counts what an operation asks of an RDMA card and of the kernel, through coucx and through hand-written UCP.

    scripts/soft-roce benchmarks/count_verbs.py BUILD_DIRECTORY [PORT]

Counts, unlike times, carry over from Soft-RoCE to a card. Each is for both sides together, less a run of one iteration.
"""

import argparse
import os
import pathlib
import subprocess
import tempfile

ITERATIONS = {8: 400, 32768: 200, 1048576: 40}
TESTS = ["tag_bw", "stream_bw", "am_bw", "put_bw", "get_bw", "channel_bw", "rpc_lat", "fadd_lat", "put_list_bw", "get_list_bw"]
LISTS = {512: 10, 4096: 10}  # Of BLOCKS blocks.
BLOCKS = 200
BASELINES = {"channel_bw": "tag_bw", "rpc_lat": "tag_lat"}
# A loop that spins makes these calls by the clock, not by the operation.
POLLS = {"epoll_wait", "sched_yield", "clock_gettime", "gettimeofday", "clock_nanosleep", "futex", "poll", "recvfrom"}


def count(build, port, program, test, size, iterations):
    """Gives the work requests, registrations, system calls and copied bytes of one run."""
    settings = {"UCX_TLS": "rc,ud", "UCX_NET_DEVICES": port, "COUCX_COUNT_VERBS": "1"}
    options = ["-t", test, "-s", size, "-n", iterations, "--memory", "heap", "--progress", "spin"]
    blocks = BLOCKS if "_list_" in test else 1
    options += ["--blocks", blocks]
    counters = "LD_PRELOAD=" + ":".join(map(str, build.glob("benchmarks/libbench_*_counter.so")))
    events = ["raw_syscalls:sys_enter", *(f"syscalls:sys_enter_{name}" for name in POLLS)]
    with tempfile.NamedTemporaryFile("r") as calls:
        trace = ["perf", "stat", "-x", ",", "-e", ",".join(events), "-o", calls.name, "env", counters]
        done = subprocess.run([str(word) for word in [*trace, *program, *options]], env=os.environ | settings,
                              capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        everything, *polls = (int(line.split(",")[0]) for line in calls if "sys_enter" in line)
    total = everything - sum(polls)
    verbs = [line.split()[1:] for line in done.stderr.splitlines() if line.startswith("verbs ")]
    assert len(verbs) == 2, done.stderr
    copied = sum(int(line.split()[1]) for line in done.stderr.splitlines() if line.startswith("copied "))
    return [*(sum(int(side[i]) for side in verbs) for i in range(2)), total, copied / size / blocks]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("build", type=pathlib.Path, help="a build with COUCX_BUILD_BENCHMARKS")
    parser.add_argument("port", nargs="?", default="rxe0:1")
    parser.add_argument("--only", nargs="+", default=TESTS, choices=TESTS, metavar="TEST")
    chosen = parser.parse_args()
    build = chosen.build.resolve()
    programs = [[build / "perftest", "--local", "-w", 0], [build / "bench_raw_ucp"]]
    print("| coucx / UCP | work requests | registrations | system calls | copies |\n| --- | --- | --- | --- | --- |")
    for test in chosen.only:
        for size, iterations in list((LISTS if "_list_" in test else ITERATIONS).items())[:1 if test == "fadd_lat" else None]:
            runs = [[count(build, chosen.port, program, name, size, n) for n in (1, 1 + iterations)]
                    for program, name in zip(programs, (test, BASELINES.get(test, test)))]
            cells = [" / ".join(f"{(long[i] - short[i]) / iterations:.2f}" for short, long in runs) for i in range(4)]
            print(f"| {test} {size} B | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
