#!/usr/bin/env python3
"""Runs the example programs between hosts, users, containers and versions of UCX.

    hosts_test.py BUILD_DIRECTORY [TEST ...]

A host is a network namespace with no link to the outside, so these tests leave the choice of interface to
coucx. COUCX_TEST_BUILDS lists builds for other versions of UCX, and COUCX_TEST_RELEASED one of coucx 0.1.0.
"""

import itertools
import os
import pathlib
import shutil
import subprocess
import tempfile
import time

from support.programs import BUILD, Programs, main

SERVER, CLIENT = "198.51.100.1", "198.51.100.2"


class Hosts(Programs):
    def host(self, label):
        name = f"coucx-{os.getpid()}-{label}"
        if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", name], capture_output=True).returncode:
            self.skipTest("making network namespaces needs iproute2 and CAP_SYS_ADMIN")
        self.addCleanup(subprocess.run, ["ip", "netns", "delete", name])
        self.ip(name, "link set lo up")
        return name

    def ip(self, host, *commands):
        for words in commands:
            subprocess.run(["ip", "-n", host, *words.split()], check=True)

    def wire(self, name, left, left_address, right, right_address):
        self.ip(left, f"link add {name} type veth peer name {name} netns {right}")
        for host, address in [(left, left_address), (right, right_address)]:
            self.ip(host, f"address add {address}/24 dev {name}", f"link set {name} up")
        self.await_running(left, name)
        self.await_running(right, name)

    def await_running(self, host, interface):
        """UCX skips a device until the kernel reports it as running."""
        for _ in range(100):
            if b"state UP" in subprocess.check_output(["ip", "-n", host, "link", "show", interface]):
                return
            time.sleep(0.05)
        self.fail(f"{interface} did not come up")

    def two_hosts(self):
        hosts = self.host("a"), self.host("b")
        self.wire("wire", hosts[0], SERVER, hosts[1], CLIENT)
        return hosts

    def on(self, host, *settings):
        return ["ip", "netns", "exec", host, "env", "--unset=UCX_NET_DEVICES", *settings]

    def set_kernel(self, host, name, value):
        subprocess.run([*self.on(host), "sh", "-c", f"echo {value} > /proc/sys/net/ipv4/{name}"], check=True)

    def firewall(self, host, rules):
        subprocess.run([*self.on(host), "nft", "-f", "-"], input=rules.encode(), check=True)

    def greet(self, on_server, on_client, address=SERVER, server="helloworld", client="helloworld"):
        """Gives the transport that helloworld used."""
        serving, port = self.serve(server, 0, "--bind", address, prefix=on_server)
        output = self.run_program(client, address, port, prefix=on_client).decode()
        self.assertIn("all values are right", output)
        self.interrupt(serving)
        return output.split(" over ")[1].split()[0]

    def flood(self, on_server, on_client, address=SERVER, server="perftest", client="perftest"):
        """Gives both processes, once large messages are flowing."""
        serving, port = self.serve(server, "-p", 0, "--bind", address, prefix=on_server)
        sending = self.start(client, address, "-p", port, "-t", "tag_bw", "-s", "1M", "-n", 10**9, prefix=on_client)
        sending.stdout.readline()
        self.assertIn(b"iterations", sending.stdout.readline())
        return serving, sending

    def expect_lost(self, processes, seconds):
        since = time.monotonic()
        for each in processes:
            self.assertNotEqual(each.wait(timeout=30), 0)
            self.assertIn(b"peer lost", each.stderr.read())
        self.assertLess(time.monotonic() - since, seconds)


class Networks(Hosts):
    def test_containers_that_share_all_but_the_network_use_tcp(self):
        a, b = self.two_hosts()
        self.assertEqual(self.greet(self.on(a), self.on(b)), "tcp/wire")
        server, port = self.serve("perftest", "-p", 0, "--bind", SERVER, prefix=self.on(a))
        result = self.perftest(SERVER, "-p", port, "-t", "channel_bw", "-s", "1M", prefix=self.on(b))
        self.assertEqual(result[0]["transport"], "tcp/wire")
        self.assertEqual(server.wait(timeout=20), 0)

    def test_containers_that_share_only_the_network_use_tcp(self):
        host = self.host("a")
        for apart in (["--ipc"], ["--pid", "--fork", "--mount-proc"]):
            with self.subTest(apart):
                inside = [*self.on(host, "ASAN_OPTIONS=detect_leaks=0"), "unshare", *apart]
                self.assertEqual(self.greet(self.on(host), inside, "127.0.0.1"), "tcp/lo")

    def test_a_server_on_loopback_listens_nowhere_else(self):
        a, _ = self.two_hosts()
        _, port = self.serve("helloworld", 0, prefix=self.on(a))
        for settings in ([], ["UCX_TLS=tcp"]):
            # perftest connects, and then waits for an answer that this server never gives.
            self.start("perftest", "127.0.0.1", "-p", port, prefix=self.on(a, *settings))
            self.run_program("helloworld", "127.0.0.1", port, prefix=self.on(a, *settings))
        sockets = subprocess.check_output([*self.on(a), "ss", "-Hltn"]).decode().splitlines()
        self.assertGreater(len(sockets), 1)
        self.assertEqual({line.split()[3].rsplit(":", 1)[0] for line in sockets}, {"127.0.0.1"})

    def test_an_unrelated_interface_may_go(self):
        a, b = self.two_hosts()
        self.wire("other", a, "203.0.113.1", b, "203.0.113.2")
        _, port = self.serve("helloworld", 0, "--bind", SERVER, prefix=self.on(a))
        self.ip(a, "link delete other")
        self.assertIn(b"over tcp/wire", self.run_program("helloworld", SERVER, port, prefix=self.on(b)))
        self.assertIn(b"over posix/memory", self.run_program("helloworld", SERVER, port, prefix=self.on(a)))

    def test_both_hosts_may_have_the_same_docker_bridge(self):
        hosts = self.two_hosts()
        for host, gateway in zip(hosts, (CLIENT, SERVER)):
            self.ip(host, f"route add default via {gateway}", "link add docker0 type bridge",
                    "link add inner type veth peer name outer", "link set outer master docker0 up", "link set inner up",
                    "address add 172.17.0.1/16 dev docker0", "link set docker0 up")
            self.await_running(host, "docker0")
        self.assertEqual(self.greet(*map(self.on, hosts)), "tcp/wire")

    def through_a_router(self, inside, outside, rules):
        router = self.host("router")
        self.wire("outer", outside, SERVER, router, "198.51.100.254")
        self.wire("inner", inside, "192.168.122.2", router, "192.168.122.1")
        self.ip(inside, "route add default via 192.168.122.1")
        self.ip(outside, "route add default via 198.51.100.254")
        self.set_kernel(router, "ip_forward", 1)
        self.firewall(router, f"""table ip t {{
            chain post {{ type nat hook postrouting priority 100; oifname "outer" masquerade; }}
            {rules}
            chain through {{ type filter hook forward priority 0; iifname "outer" ct state new ct status ! dnat drop; }}
        }}""")

    def test_a_client_behind_a_translator_is_served(self):
        a, b = self.host("a"), self.host("b")
        self.through_a_router(b, a, "")
        self.assertEqual(self.greet(self.on(a), self.on(b)), "tcp/inner")

    def test_a_server_behind_a_forwarded_port_is_explained_at_once(self):
        a, b = self.host("a"), self.host("b")
        self.through_a_router(a, b, "chain pre { type nat hook prerouting priority -100; tcp dport 7000 dnat to 192.168.122.2; }")
        self.serve("helloworld", 7000, "--bind", "192.168.122.2", prefix=self.on(a))
        client = self.start("helloworld", "198.51.100.254", 7000, prefix=self.on(b))
        self.assertNotEqual(client.wait(timeout=5), 0)
        self.assertIn(b"address translation", client.stderr.read())


class Crowds(Hosts):
    def test_chaos_among_peers_that_reuse_the_ports_of_dead_ones(self):
        """UCX then pairs the TCP connections of different endpoints."""
        host = self.host("a")
        self.set_kernel(host, "tcp_max_tw_buckets", 0)
        self.run_program("chaos", "--kills", 400, prefix=self.on(host, "UCX_TCP_PORT_RANGE=7000-7030"))


class Outages(Hosts):
    def test_a_vanished_host_is_reported(self):
        hosts = self.two_hosts()
        both = self.flood(*map(self.on, hosts))
        for host in hosts:
            self.firewall(host, "table inet cut { chain in { type filter hook input priority 0; policy drop; }; }")
        self.expect_lost(both, seconds=10)

    def test_a_link_that_only_ucx_uses_is_watched_too(self):
        hosts = self.two_hosts()
        self.wire("fast", hosts[0], "203.0.113.1", hosts[1], "203.0.113.2")
        both = self.flood(*(self.on(host, "UCX_NET_DEVICES=fast") for host in hosts))
        self.ip(hosts[0], "link set fast down")
        self.expect_lost(both, seconds=10)


class Users(Hosts):
    def test_different_users_on_one_host_talk_over_tcp(self):
        host = self.host("a")
        directory = self.enterContext(tempfile.TemporaryDirectory())
        os.chmod(directory, 0o755)
        program = shutil.copy(BUILD / "helloworld", directory)

        def as_user(number):
            # The capability lets them load a UCX from our home directory. It does not open /proc/PID/fd.
            return [*self.on(host, "ASAN_OPTIONS=detect_leaks=0"), "setpriv", f"--reuid={number}", f"--regid={number}",
                    "--clear-groups", "--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]

        for server, client in [(60001, 60002), (0, 60001), (60001, 0), (60001, 60001)]:
            with self.subTest(server=server, client=client):
                used = self.greet(as_user(server), as_user(client), "127.0.0.1", program, program)
                self.assertEqual(used, "posix/memory" if server == client else "tcp/lo")


class Versions(Hosts):
    def pairs(self):
        others = os.environ.get("COUCX_TEST_BUILDS", "").split() or self.skipTest("it needs COUCX_TEST_BUILDS")
        return itertools.permutations([BUILD, *(pathlib.Path(each).resolve() for each in others)], 2)

    def test_every_pair_talks_and_reports_a_kill_on_one_host_and_on_two(self):
        a, b = self.two_hosts()
        for (server, client), (there, transport) in itertools.product(self.pairs(), [(a, "posix/memory"), (b, "tcp/wire")]):
            with self.subTest(server=server.name, client=client.name, transport=transport):
                places = self.on(a), self.on(there), SERVER
                self.assertEqual(self.greet(*places, server / "helloworld", client / "helloworld"), transport)
                for victim in (0, 1):
                    both = self.flood(*places, server / "perftest", client / "perftest")
                    both[victim].kill()
                    self.expect_lost([both[1 - victim]], seconds=5)

    def test_every_pair_survives_chaos(self):
        host = self.host("a")
        # Over a veth's address, even within one host, since versions disagree about how to address lo.
        self.wire("wire", host, SERVER, self.host("b"), CLIENT)
        for survivor, victim in self.pairs():
            with self.subTest(survivor=survivor.name, victim=victim.name):
                self.run_program(survivor / "chaos", "--kills", 60, "--victim-program", victim / "chaos",
                                 prefix=self.on(host, "UCX_NET_DEVICES=wire"))

    def test_every_pair_talks_over_loopback_or_is_refused_by_name(self):
        host = self.host("a")
        for server, client in self.pairs():
            with self.subTest(server=server.name, client=client.name):
                _, port = self.serve(server / "helloworld", 0, prefix=self.on(host, "UCX_TLS=tcp"))
                greeter = self.start(client / "helloworld", "127.0.0.1", port, prefix=self.on(host))
                if greeter.wait(timeout=5) != 0:
                    self.assertRegex(greeter.stderr.read(), rb"version of UCX is 1\.\d+ here, and 1\.\d+ in the peer")

    def test_a_released_peer_is_refused_clearly_in_both_directions(self):
        released = pathlib.Path(os.environ.get("COUCX_TEST_RELEASED") or self.skipTest("it needs COUCX_TEST_RELEASED"))
        for server, client in itertools.permutations([BUILD, released.resolve()]):
            with self.subTest(server=server.name):
                _, port = self.serve(server / "helloworld", 0)
                self.assertRegex(self.run_program(client / "helloworld", "127.0.0.1", port, code=1), rb"version.*incompatible")


if __name__ == "__main__":
    main()
