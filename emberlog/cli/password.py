"""Takes a new password from the terminal or standard input, since anyone can read a command's arguments."""

import sys

import typer

from emberlog_common.errors import EmberlogError

_MAX_LENGTH = 1024


def read_password() -> str:
    if sys.stdin.isatty():
        password = str(typer.prompt("Password", hide_input=True, confirmation_prompt=True))
    else:
        password = sys.stdin.buffer.readline(8 * _MAX_LENGTH).decode(errors="surrogateescape").rstrip("\r\n")
    if not (0 < len(password) <= _MAX_LENGTH and password.isprintable()):
        raise EmberlogError(f"a password is one line of 1 to {_MAX_LENGTH} printable characters, in UTF-8")
    return password
