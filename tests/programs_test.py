#!/usr/bin/env python3
"""Runs the example programs as a user would.

    programs_test.py BUILD_DIRECTORY [TEST ...]
"""

import os
import pathlib
import random
import shutil
import signal
import tempfile
import time

from support.programs import BUILD, Programs, main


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

    def test_kv_transfer_recovers_when_the_owner_restarts(self):
        for prefix in [(), ("env", "UCX_TLS=tcp")]:
            owner, port = self.serve("kv_transfer", "own", "-p", 0)
            puller = self.start("kv_transfer", "pull", "-p", port, "-n", 150, prefix=prefix)
            self.assertIn(b"at request 0", puller.stdout.readline())
            owner.kill()
            owner.wait()
            owner, _ = self.serve("kv_transfer", "own", "-p", port)
            self.assertIn(b"connected over", puller.stdout.readline())
            self.assertIn(b"150 requests of 1024 pages, and all are right", puller.stdout.readline())
            self.assertEqual(puller.wait(timeout=60), 0)
            self.interrupt(owner)

    def test_programs_in_the_documentation(self):
        for name, text in [("example_echo", b""), ("example_blocks", b"2000 blocks are right"),
                           ("example_asio", b"from Asio"), ("example_libuv", b"from libuv"),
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

    def test_lists_verify_and_count_the_bytes_of_their_blocks(self):
        for test in ("get_list_bw", "put_list_bw"):
            for prefix, memory in [([], "allocated"), ([], "heap"), (["env", "UCX_TLS=tcp"], "heap")]:
                with self.subTest(test=test, prefix=prefix, memory=memory):
                    each, = self.perftest("--local", "-t", test, "-s", 777, "--blocks", 150, "-o", 2, "--memory", memory, prefix=prefix)
                    self.assertAlmostEqual(each["bytes_per_s"] / each["msg_per_s"], 777 * 150, places=3)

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
        self.port = os.environ.get("COUCX_TEST_RDMA", "").split(",")[0] or self.skipTest("it needs COUCX_TEST_RDMA")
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


if __name__ == "__main__":
    main()
