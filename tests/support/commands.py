"""Runs the command line in this process, and reports as `main` does."""

import json
from typing import NamedTuple

from typer.testing import CliRunner

from emberlog.cli.main import build
from emberlog_common.errors import EmberlogError


class Outcome(NamedTuple):
    code: int
    data: bytes
    error: str


class Commands:
    def __init__(self, address):
        self.address = address

    def attempt(self, *arguments, stdin=None):
        environment = {"EMBERLOG_BOOTSTRAP_SERVERS": self.address}
        result = CliRunner().invoke(build(), list(map(str, arguments)), input=stdin, env=environment)
        if isinstance(result.exception, EmberlogError):
            return Outcome(1, result.stdout_bytes, str(result.exception))
        if not isinstance(result.exception, SystemExit | None):
            raise result.exception
        return Outcome(result.exit_code, result.stdout_bytes, result.stderr)

    def run(self, *arguments, stdin=None):
        outcome = self.attempt(*arguments, stdin=stdin)
        assert outcome.code == 0, outcome.error
        return outcome.data.decode()

    def json(self, *arguments):
        return json.loads(self.run(*arguments, "--json"))

    def json_lines(self, *arguments):
        return [json.loads(line) for line in self.run(*arguments, "--json").splitlines()]

    def failure(self, *arguments, stdin=None):
        outcome = self.attempt(*arguments, stdin=stdin)
        assert outcome.code == 1, outcome
        assert outcome.error.isprintable()
        return outcome.error
