"""Reads a token or a password from its file."""

from pathlib import Path

from wattledger.errors import UserError

_MAX_CHARACTERS = 1 << 16


class SecretError(UserError):
    def __init__(self, path: str | Path, reason: str) -> None:
        super().__init__(f"cannot read {path}: {reason}")
        self.reason = reason


def read_secret(path: str | Path) -> str:
    """Drops a byte order mark and line ends. Spaces stay, since a password may end in one."""
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            secret = file.read(_MAX_CHARACTERS).strip("\n")
    except OSError as error:
        raise SecretError(path, str(error.strerror)) from None
    if not secret:
        raise SecretError(path, "it is empty")
    return secret
