"""TLS and basic auth, from a web config file in the format that Prometheus exporters share."""

import base64
import hashlib
import os
import re
import ssl
import threading
from pathlib import Path
from typing import Literal

from wattledger.config.load import load_yaml
from wattledger.config.section import Section
from wattledger.errors import UserError

_BCRYPT = re.compile(r"\$2[aby]\$(0[4-9]|1\d)\$[./A-Za-z0-9]{53}")
_VERSIONS = {"TLS12": ssl.TLSVersion.TLSv1_2, "TLS13": ssl.TLSVersion.TLSv1_3}
_CLIENT_AUTH = {
    "NoClientCert": ssl.CERT_NONE,
    "VerifyClientCertIfGiven": ssl.CERT_OPTIONAL,
    "RequireAndVerifyClientCert": ssl.CERT_REQUIRED,
}


class _Tls(Section, frozen=True):
    cert_file: str
    key_file: str
    client_auth_type: Literal["NoClientCert", "VerifyClientCertIfGiven", "RequireAndVerifyClientCert"] = (
        "NoClientCert"
    )
    client_ca_file: str | None = None
    min_version: Literal["TLS12", "TLS13"] = "TLS12"
    max_version: Literal["TLS12", "TLS13"] = "TLS13"

    def __post_init__(self) -> None:
        if bool(self.client_ca_file) != (self.client_auth_type != "NoClientCert"):
            raise ValueError("client_ca_file and a client_auth_type that verifies must be given together")


class _Http(Section, frozen=True):
    http2: bool = False  # accepted for files shared with other exporters; we speak HTTP/1.1
    headers: dict[str, str] = {}  # noqa: RUF012  (msgspec copies it)


class _WebConfig(Section, frozen=True):
    tls_server_config: _Tls | None = None
    http_server_config: _Http = _Http()
    basic_auth_users: dict[str, str] = {}  # noqa: RUF012

    def __post_init__(self) -> None:
        for user, hashed in self.basic_auth_users.items():
            if not _BCRYPT.fullmatch(hashed):
                raise ValueError(
                    f"the password of {user} must be a bcrypt hash, as from `htpasswd -nBC 10 ''`"
                )


class Security:
    def __init__(self, path: Path | None) -> None:
        config = load_yaml(path, _WebConfig) if path else _WebConfig()
        self.headers = config.http_server_config.headers
        self._folder = path.parent if path else Path()
        self._tls = config.tls_server_config
        self._users = config.basic_auth_users
        self._context: tuple[object, ssl.SSLContext] | None = None
        self._salt = os.urandom(16)
        self._accepted: dict[str, bytes] = {}
        self._hashing = threading.Lock()
        try:
            self.tls_context()
        except OSError as error:
            raise UserError(f"{path}: cannot load the certificate, key or CA file: {error}") from None

    def tls_context(self) -> ssl.SSLContext | None:
        """Loaded again when a file changes, since certificates are renewed under running servers."""
        if not (tls := self._tls):
            return None
        files = [self._folder / name for name in (tls.cert_file, tls.key_file, tls.client_ca_file) if name]
        try:
            stamps = [file.stat().st_mtime_ns for file in files]
            if not self._context or self._context[0] != stamps:
                context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                context.minimum_version = _VERSIONS[tls.min_version]
                context.maximum_version = _VERSIONS[tls.max_version]
                context.verify_mode = _CLIENT_AUTH[tls.client_auth_type]
                context.load_cert_chain(files[0], files[1], password="")
                if tls.client_ca_file:
                    context.load_verify_locations(files[2])
                self._context = stamps, context
        except OSError:
            if not self._context:  # otherwise a renewal is half done, and the old pair still serves
                raise
        return self._context[1]

    def allows(self, authorization: str) -> bool:
        if not self._users:
            return True
        scheme, _, encoded = authorization.partition(" ")
        try:
            name, _, password = base64.b64decode(encoded).partition(b":")
            user = name.decode()
        except ValueError:
            return False
        if scheme.lower() != "basic":
            return False
        # bcrypt is slow by design: remember who passed, and let guessers have one core at most.
        digest = hashlib.blake2b(password, key=self._salt).digest()
        if self._accepted.get(user) == digest:
            return True
        import bcrypt

        # An unknown user costs the same time as a known one.
        hashed = self._users.get(user) or next(iter(self._users.values()))
        with self._hashing:
            if not bcrypt.checkpw(password[:72], hashed.encode()) or user not in self._users:
                return False
        self._accepted[user] = digest
        return True
