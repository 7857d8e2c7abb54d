#!/usr/bin/env python3
"""Runs the example programs as a user would.

    programs_test.py BUILD_DIRECTORY [TEST ...]

Exits with 77 if every test that was asked for was skipped.
"""

import json
import os
import pathlib
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import unittest

BUILD = pathlib.Path(sys.argv[1])
os.environ["UCX_NET_DEVICES"] = "lo"


def command_of(name, *arguments, prefix=()):
    return [*prefix, str(BUILD / name), *map(str, arguments)]


class Programs(unittest.TestCase):
    def run_program(self, *command, code=0, prefix=(), stdin=b""):
        done = subprocess.run(command_of(*command, prefix=prefix), input=stdin, capture_output=True, timeout=120)
        self.assertEqual(done.returncode != 0, code != 0, done.stderr.decode())
        self.assertGreaterEqual(done.returncode, 0, "it crashed")
        return done.stdout if code == 0 else done.stderr

    def start(self, *command, prefix=()):
        child = subprocess.Popen(command_of(*command, prefix=prefix), stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        self.addCleanup(child.communicate)
        self.addCleanup(child.kill)
        return child

    def serve(self, *command, prefix=()):
        server = self.start(*command, prefix=prefix)
        line = server.stdout.readline()
        self.assertIn(b"listening on ", line)
        return server, int(line.rsplit(b":", 1)[1])

    def interrupt(self, server):
        server.send_signal(signal.SIGINT)
        self.assertEqual(server.wait(timeout=20), 0, server.stderr.read())

    def perftest(self, *arguments, prefix=()):
        output = self.run_program("perftest", "--json", "--verify", "-n", 20, "-w", 2, *arguments, prefix=prefix)
        return [json.loads(line) for line in output.splitlines()]


class Examples(Programs):
    def test_helloworld_alone_uses_shared_memory(self):
        output = self.run_program("helloworld")
        self.assertIn(b"over posix/memory", output)
        self.assertIn(b"all values are right", output)

    def test_a_ucx_configuration_file_wins_over_tuned_defaults(self):
        with tempfile.TemporaryDirectory() as directory:
            pathlib.Path(directory, "ucx.conf").write_text("UCX_TLS=tcp\nUCX_TCP_RX_SEG_SIZE=16k\n")
            output = self.run_program("helloworld", prefix=("env", f"UCX_CONFIG_DIR={directory}"))
        self.assertIn(b"over tcp/lo", output)
        self.assertIn(b"all values are right", output)

    def test_helloworld_server_outlives_clients_and_closes_in_order(self):
        server, port = self.serve("helloworld", 0)
        # perftest connects, but then waits for an answer that this server never gives.
        doomed = self.start("perftest", "127.0.0.1", "-p", port)
        waiting = self.start("perftest", "127.0.0.1", "-p", port)
        for _ in range(3):
            self.run_program("helloworld", "localhost", port)
        time.sleep(1)
        doomed.kill()
        self.assertIn(b"peer lost", server.stderr.readline())
        self.run_program("helloworld", "127.0.0.1", port)
        self.interrupt(server)
        self.assertNotEqual(waiting.wait(timeout=20), 0)
        self.assertIn(b"closed", waiting.stderr.read())
        self.assertIn(b"refused", self.run_program("helloworld", "127.0.0.1", port, code=1))

    def test_helloworld_client_reports_a_dead_server(self):
        server, port = self.serve("perftest", "-p", 0)
        client = self.start("helloworld", "127.0.0.1", port)
        self.assertIn(b"connected", client.stdout.readline())
        server.kill()
        self.assertNotEqual(client.wait(timeout=5), 0)
        self.assertIn(b"peer lost", client.stderr.read())

    def test_kvstore(self):
        server, port = self.serve("kvstore", "serve", "-p", 0)
        large = random.Random(1).randbytes(64 << 20)
        self.run_program("kvstore", "put", "large", "-p", port, stdin=large)
        writers = [self.start("kvstore", "put", f"key{i}", f"value{i}", "-p", port) for i in range(8)]
        self.assertEqual([each.wait(timeout=60) for each in writers], [0] * 8)
        self.assertTrue(self.run_program("kvstore", "get", "large", "-p", port) == large)
        self.assertEqual(self.run_program("kvstore", "get", "key5", "-p", port), b"value5")
        self.run_program("kvstore", "erase", "key5", "-p", port)
        self.assertIn(b"no such key", self.run_program("kvstore", "get", "key5", "-p", port, code=1))
        self.assertIn(b"64 MiB", self.run_program("kvstore", "put", "k", "-p", port, stdin=large + b"x", code=1))
        server.send_signal(signal.SIGSTOP)
        self.assertIn(b"timed out", self.run_program("kvstore", "get", "k", "-p", port, "--timeout", 0.2, code=1))
        server.send_signal(signal.SIGCONT)
        self.interrupt(server)

    def test_programs_in_the_documentation(self):
        for name, text in [("example_echo", b""), ("example_asio", b"from Asio"), ("example_libuv", b"from libuv"),
                           ("example_own_loop", b"from poll"), ("example_threads", b"is 204"),
                           ("tutorial_step1", b"has 9 letters"), ("tutorial_step2", b"has 6 letters")]:
            with self.subTest(name):
                self.assertIn(text, self.run_program(name))
        server, port = self.serve("tutorial_step3")
        self.assertIn(b"has 3 letters", self.run_program("tutorial_step3", port, "ucx"))
        self.interrupt(server)


class Perftest(Programs):
    def test_every_test_verifies_on_both_transports_and_kinds_of_memory(self):
        families = ["tag", "stream", "am", "channel", "rpc", "put", "get"]
        tests = [f"{family}_{kind}" for family in families for kind in ("lat", "bw")] + ["fadd_lat", "cswap_lat"]
        for index, test in enumerate(tests):
            for transport, memory in [("all", "allocated"), ("tcp", "heap")][index % 2:] + [("all", "heap")] * (index % 2):
                sizes = [8] if test in tests[-2:] else [20000, 40000, 80000, 100000]
                with self.subTest(test=test, transport=transport, memory=memory):
                    results = self.perftest("--local", "-t", test, "-s", f"{sizes[0]}:{sizes[-1]}", "-o", 3, "--memory",
                                            memory, prefix=["env", "UCX_TLS=tcp"] * (transport == "tcp"))
                    self.assertEqual([each["size"] for each in results], sizes)
                    for each in results:
                        self.assertEqual((each["test"], each["iterations"]), (test, 20))
                        self.assertEqual(each["transport"], "tcp/lo" if transport == "tcp" else "posix/memory")
                        self.assertAlmostEqual(each["bytes_per_s"] / each["msg_per_s"], each["size"])

    def test_modes_workers_and_the_table(self):
        self.assertEqual(self.perftest("--local", "-t", "tag", "-e", "--peers", 3, "--worker", "shared")[0]["test"], "tag_bw")
        self.assertEqual(len(self.perftest("--local", "-t", "stream", "--progress", "spin", "-s", "0:4")), 4)
        self.assertIn(b"p99", self.run_program("perftest", "--local", "--time", 0.01))

    def test_bad_options_are_named(self):
        for option in [("-t", "nonesuch"), ("-s", "big"), ("-s", "8:4"), ("-s", "-1"), ("-n", 0), ("-n", -5), ("-o", 0),
                       ("-p", 70000), ("-c", 999), ("--progress", "x"), ("-t", "fadd_lat", "-s", 3)]:
            with self.subTest(option):
                self.assertTrue(self.run_program("perftest", "--local", *option, code=1))

    def test_either_side_reports_the_others_death(self):
        for victim in (0, 1):
            server, port = self.serve("perftest", "-p", 0)
            client = self.start("perftest", "127.0.0.1", "-p", port, "-t", "tag_bw", "-s", "1M", "-n", 10**9)
            client.stdout.readline()
            self.assertIn(b"iterations", client.stdout.readline())
            (server, client)[victim].kill()
            survivor = (client, server)[victim]
            self.assertNotEqual(survivor.wait(timeout=5), 0)
            self.assertIn(b"peer lost", survivor.stderr.read())


class Rdma(Programs):
    def setUp(self):
        self.port = os.environ.get("COUCX_TEST_RDMA") or self.skipTest("it needs COUCX_TEST_RDMA")
        self.over_rdma = ["env", "UCX_TLS=rc,ud", f"UCX_NET_DEVICES={self.port}"]

    def test_helloworld(self):
        output = self.run_program("helloworld", prefix=self.over_rdma).decode()
        self.assertRegex(output, f"over rc_[a-z0-9]+/{self.port}")
        self.assertIn("all values are right", output)

    def test_perftest_verifies_every_family(self):
        for test in ("tag_bw", "stream_bw", "am_bw", "channel_bw", "rpc_bw", "put_bw", "get_bw", "fadd_lat"):
            with self.subTest(test):
                sizes = "8" if test == "fadd_lat" else "40000:80000"
                results = self.perftest("--local", "-t", test, "-s", sizes, "-o", 3, prefix=self.over_rdma)
                self.assertEqual({each["transport"].split("/")[1] for each in results}, {self.port})


class Launcher(Programs):
    def test_shuffle(self):
        if not shutil.which("mpirun") or not (BUILD / "shuffle").exists():
            self.skipTest("it needs mpirun and PMIx")
        # PMIx keeps some memory until the process ends.
        mpirun = ["env", "ASAN_OPTIONS=detect_leaks=0", "mpirun", "-n", "4", "--oversubscribe", "--allow-run-as-root",
                  "--mca", "oob_tcp_if_include", "lo"]
        lines = sorted(self.run_program("shuffle", prefix=mpirun).splitlines())
        self.assertEqual([line[:11] for line in lines], [b"rank %d of 4" % rank for rank in range(4)])
        self.assertTrue(all(line.endswith(b"/memory") for line in lines), lines)
        self.assertIn(b"launcher", self.run_program("shuffle", code=1))


class TwoHosts(Programs):
    """Two network namespaces joined by a veth pair. They share a kernel, so shared memory is ruled out by hand."""

    def setUp(self):
        self.names = [f"coucx-{os.getpid()}-{side}" for side in "ab"]
        for name in self.names:
            if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", name], capture_output=True).returncode:
                self.skipTest("making network namespaces needs iproute2 and CAP_SYS_ADMIN")
            self.addCleanup(subprocess.run, ["ip", "netns", "delete", name])
        self.ip(0, f"link add wire type veth peer name wire netns {self.names[1]}")
        for side in (0, 1):
            self.ip(side, f"address add 198.51.100.{side + 1}/24 dev wire")
            self.ip(side, "link set wire up")
            self.ip(side, "link set lo up")
        time.sleep(1.2)  # UCX skips a device until the kernel reports it as running.

    def ip(self, side, words):
        subprocess.run(["ip", "-n", self.names[side], *words.split()], check=True)

    def on(self, side):
        return ["ip", "netns", "exec", self.names[side], "env", "UCX_NET_DEVICES=wire", "UCX_TLS=tcp"]

    def test_examples_work_and_a_vanished_host_is_reported(self):
        server, port = self.serve("helloworld", 0, "--bind", "198.51.100.1", prefix=self.on(0))
        self.assertIn(b"over tcp/wire", self.run_program("helloworld", "198.51.100.1", port, prefix=self.on(1)))
        self.interrupt(server)

        server, port = self.serve("perftest", "-p", 0, "--bind", "198.51.100.1", prefix=self.on(0))
        result = self.perftest("198.51.100.1", "-p", port, "-t", "channel_bw", "-s", "1M", prefix=self.on(1))
        self.assertEqual(result[0]["transport"], "tcp/wire")
        self.assertEqual(server.wait(timeout=20), 0)

        server, port = self.serve("perftest", "-p", 0, "--bind", "198.51.100.1", prefix=self.on(0))
        client = self.start("perftest", "198.51.100.1", "-p", port, "-t", "tag_bw", "-s", "1M", "-n", 10**9, prefix=self.on(1))
        client.stdout.readline()
        rules = b"table inet cut { chain in { type filter hook input priority 0; policy drop; }; }"
        for side in (0, 1):
            subprocess.run([*self.on(side), "nft", "-f", "-"], input=rules, check=True)
        cut = time.monotonic()
        for each in (server, client):
            self.assertNotEqual(each.wait(timeout=30), 0)
            self.assertIn(b"peer lost", each.stderr.read())
        print(f"the vanished host was reported after {time.monotonic() - cut:.1f} s")
        self.assertLess(time.monotonic() - cut, 10)


if __name__ == "__main__":
    outcome = unittest.main(argv=[sys.argv[0], "-v", *sys.argv[2:]], exit=False).result
    sys.exit(77 if len(outcome.skipped) == outcome.testsRun else not outcome.wasSuccessful())
