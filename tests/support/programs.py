"""Runs built programs as a user would. A test script takes BUILD_DIRECTORY [TEST ...]."""

import json
import os
import pathlib
import signal
import subprocess
import sys
import unittest

BUILD = pathlib.Path(sys.argv[1]).resolve()
os.environ["UCX_NET_DEVICES"] = "lo"


def command_of(name, *arguments, prefix=()):
    return [*prefix, str(BUILD / name), *map(str, arguments)]


class Programs(unittest.TestCase):
    def run_program(self, *command, code=0, prefix=(), stdin=b""):
        done = subprocess.run(command_of(*command, prefix=prefix), input=stdin, capture_output=True, timeout=120)
        self.assertEqual(done.returncode != 0, code != 0, (done.stderr + done.stdout[-2000:]).decode(errors="replace"))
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


def main():
    """Exits with 77 if every test that was asked for was skipped."""
    outcome = unittest.main(argv=[sys.argv[0], "-v", *sys.argv[2:]], exit=False).result
    sys.exit(77 if len(outcome.skipped) >= outcome.testsRun else not outcome.wasSuccessful())
