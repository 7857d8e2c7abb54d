#!/usr/bin/python3
"""Runs each cell interleaved with its rivals, and writes results.json, results.md and SVG plots."""

import argparse
import contextlib
import json
import os
import pathlib
import re
import select
import signal
import statistics
import subprocess
import sys
import time

import cells
import report


class Standby:
    """A program that measures when asked, and is stopped in between so that its spinning disturbs nobody."""

    def __init__(self, command, environment):
        self.process = subprocess.Popen([*map(str, command), "--on-demand"], env=environment, stdin=subprocess.PIPE,
                                        stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)

    def signal(self, number, pid=None):
        pid = pid or self.process.pid
        with contextlib.suppress(ProcessLookupError, FileNotFoundError):
            children = [child for each in pathlib.Path(f"/proc/{pid}/task").glob("*/children") for child in each.read_text().split()]
            os.kill(pid, number)
            for child in children:
                self.signal(number, int(child))

    def __call__(self):
        self.signal(signal.SIGCONT)
        print(file=self.process.stdin, flush=True)
        if not select.select([self.process.stdout], [], [], 30)[0] or not (line := self.process.stdout.readline()):
            raise subprocess.SubprocessError(f"{pathlib.Path(self.process.args[0]).name} gave no result")
        self.signal(signal.SIGSTOP)
        return json.loads(line)

    def close(self):
        self.signal(signal.SIGCONT)
        try:
            self.process.communicate(timeout=10)
        except subprocess.TimeoutExpired:
            self.signal(signal.SIGKILL)
            self.process.wait()


class Build:
    def __init__(self, directory, seconds):
        self.directory = pathlib.Path(directory)
        self.seconds = seconds
        include = re.search(r"UCX_INCLUDE_DIR:PATH=(.*)", (self.directory / "CMakeCache.txt").read_text())[1]
        self.ucx_perftest = pathlib.Path(include).parent / "bin/ucx_perftest"
        self.ucx = self.result_of([self.directory / "perftest", "--local", "--json", "-n", 1], "shm")["ucx"]

    @staticmethod
    def environment(transport):
        clean = {name: value for name, value in os.environ.items() if not name.startswith("UCX_")}
        # The pause after UCX patches libc only slows start-up.
        return {**clean, "UCX_NET_DEVICES": "lo", "UCX_MEM_BISTRO_GRACE_DURATION": "0", "UCX_WARN_UNUSED_ENV_VARS": "n",
                **({"UCX_TLS": "tcp"} if transport == "tcp" else {})}

    def output_of(self, command, transport):
        done = subprocess.run(list(map(str, command)), env=self.environment(transport), capture_output=True, text=True,
                              timeout=120)
        if done.returncode != 0:
            raise subprocess.SubprocessError(f"{command[0]} exited with {done.returncode}: {done.stderr[-200:]}")
        return done.stdout

    def result_of(self, command, transport):
        return json.loads(next(line for line in self.output_of(command, transport).splitlines() if line.startswith("{")))

    def measurer(self, run, transport, cleanup):
        """Gives a function that measures `run` once."""
        if run.program == "ucx_perftest":
            return lambda: self.measure_ucx_perftest(run, transport)
        peers = dict(zip(run.options, run.options[1:])).get("--peers", 1)
        start = {"coucx": [self.directory / "perftest", "--local", "--json", "-w", 4 * int(peers)],
                 "raw": [self.directory / "bench_raw_ucp"],
                 "mpi": ["mpirun", "-n", "2", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none",
                         "--mca", "oob_tcp_if_include", "lo", "--mca", "btl_tcp_if_include", "lo", "--mca", "pml", "ob1",
                         "--mca", "btl", "self,tcp" if transport == "tcp" else "self,vader", "--mca", "mtl", "^ofi,psm,psm2",
                         "--mca", "osc", "^ucx", self.directory / "bench_mpi"],
                 }.get(run.program, [self.directory / f"bench_{run.program}"])
        options = ["-t", run.test, "-s", run.size, "-o", run.outstanding, "-c", run.cores, "--time", self.seconds]
        # Plain UCX would log to the standard output, among the results.
        log = {"UCX_LOG_FILE": "stderr"} if run.program == "raw" else {}
        standby = Standby([*start, *options, *run.options], self.environment(transport) | log)
        return cleanup.enter_context(contextlib.closing(standby))

    def measure_ucx_perftest(self, run, transport):
        # It has no loopback mode for two processes and listens on every address, so it gets a network of its own.
        count = 200_000 if transport == "shm" else 5_000
        test = f"-t {run.test} -s {run.size} -n {count} -w {count // 10} -f -v"
        script = (f"ip link set lo up; {self.ucx_perftest} -c 1 >/dev/null & "
                  f"for try in $(seq 50); do {self.ucx_perftest} 127.0.0.1 -c 0 {test} 2>&1 && break; sleep 0.02; done; wait")
        lines = self.output_of(["unshare", "--map-root-user", "--net", "sh", "-c", script], transport).splitlines()
        fields = next(line for line in reversed(lines) if re.match(r"[\d ]+,", line)).split(",")
        return {"msg_per_s": float(fields[-1])}

    def connections(self, transport, count, worker):
        command = [self.directory / "bench_connections", "--peers", count, "--via", worker, "--time", 2]
        return {"ucx": self.ucx, "transport": transport, "worker": worker, **self.result_of(command, transport)}

    def limits(self, transport, program, *options):
        return {"ucx": self.ucx, "transport": transport, "program": program,
                "figures": self.result_of([self.directory / f"bench_{program}", *options], transport)}


def run_cell(build, cell, rounds):
    runs = {"coucx": cell.ours, **cell.rivals}
    results = {name: [] for name in runs}
    failures = {}
    with contextlib.ExitStack() as cleanup:
        measurers = {}
        for number in range(rounds):
            # Alternating the order keeps a drift in the machine's speed from favouring one side.
            for name in [each for each in runs if each not in failures][:: 1 if number % 2 == 0 else -1]:
                try:
                    if name not in measurers:
                        measurers[name] = build.measurer(runs[name], cell.transport, cleanup)
                    results[name].append(measurers[name]())
                except (subprocess.SubprocessError, StopIteration, OSError) as failure:
                    if name == "coucx":
                        raise
                    failures[name] = str(failure)

    def median(name, key):
        return round(statistics.median(each[key] for each in results[name]), 4) if key in results[name][0] else None

    rivals = {}
    for name in cell.rivals.keys() - failures.keys():
        ratios = sorted(ours["msg_per_s"] / theirs["msg_per_s"] for ours, theirs in zip(results["coucx"], results[name]))
        rivals[name] = {"ratio": round(statistics.median(ratios), 3), "low": round(ratios[len(ratios) // 4], 3),
                        "high": round(ratios[-1 - len(ratios) // 4], 3), "msg_per_s": median(name, "msg_per_s"),
                        "target": cell.targets.get(name)}
    return {"ucx": build.ucx, "transport": cell.transport, "group": cell.group, "name": cell.name, "test": cell.ours.test,
            "size": cell.ours.size, "rounds": rounds, "failures": failures,
            "rivals": {name: rivals[name] for name in cell.rivals if name in rivals},
            **{key: median("coucx", key) for key in ("latency_us", "p99_us", "msg_per_s", "bytes_per_s")}}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", action="append", required=True, help="a Release build with the benchmarks")
    parser.add_argument("--out", type=pathlib.Path, default=pathlib.Path("build/results"))
    parser.add_argument("--rounds", type=int, default=9, help="interleaved runs of each cell")
    parser.add_argument("--time", type=float, default=0.02, help="seconds that each run is timed for")
    parser.add_argument("--only", default="", help="a regular expression for 'UCX transport group name'")
    parser.add_argument("--full", action="store_true", help="every size for every operation")
    parser.add_argument("--resume", action="store_true", help="keep the other cells in results.json")
    arguments = parser.parse_args()

    saved = arguments.out / "results.json"
    arguments.out.mkdir(parents=True, exist_ok=True)
    results = json.loads(saved.read_text()) if arguments.resume else {}
    results = {"cells": {}, "connections": {}, "limits": {}, **results}
    model = re.search(r"model name\s*: (.*)", pathlib.Path("/proc/cpuinfo").read_text())
    results["machine"] = f"{model[1] if model else os.uname().machine}, {os.cpu_count()} cores"

    jobs = []
    for build in (Build(directory, arguments.time) for directory in arguments.build):
        for cell in cells.all_cells(not build.ucx.startswith("1.13"), arguments.full):
            jobs.append(("cells", f"{build.ucx} {cell.transport} {cell.group} {cell.name}", run_cell,
                         (build, cell, arguments.rounds)))
        for setup in (("shm", 1000, "default"), ("tcp", 9000, "default"), ("tcp", 5000, "shared")):
            jobs.append(("connections", f"{build.ucx} {setup[0]} connections {setup[2]}", build.connections, setup))
        for transport, peers in (("shm", 800), ("tcp", 4000)):
            for setup in (("stalls", "-s", 128 << 20), ("growth", "-n", 100_000, "--peers", peers), ("owners",)):
                jobs.append(("limits", f"{build.ucx} {transport} limits {setup[0]}", build.limits, (transport, *setup)))
    jobs = [job for job in jobs if re.search(arguments.only, job[1])]

    started = time.monotonic()
    for number, (kind, title, measure, parameters) in enumerate(jobs, 1):
        result = results[kind][title] = measure(*parameters)
        summary = "; ".join(f"{name} {report.ratio_text(each)}" for name, each in result.get("rivals", {}).items())
        print(f"[{number}/{len(jobs)} at {time.monotonic() - started:.0f} s] {title}: {summary or result}", flush=True)
        saved.write_text(json.dumps(results, indent=1) + "\n")
    report.write(results, arguments.out)
    print(f"Wrote results.json, results.md and the plots to {arguments.out}")


if __name__ == "__main__":
    sys.exit(main())
