"""Requests to Prometheus or to the collector, with the config's TLS and credentials."""

from collections.abc import Mapping, Sequence
from http import HTTPStatus
from pathlib import Path
from urllib.parse import urlsplit

import requests
import urllib3

from wattledger.config.servers import ServerConfig
from wattledger.errors import UserError
from wattledger.http_body import read_body
from wattledger.secret_file import read_secret

MAX_REPLY_BYTES = 1 << 30
Parameters = Mapping[str, str | Sequence[str]]

_CONNECT_SECONDS = 10


class NoServerError(UserError):
    pass


class Endpoint:
    def __init__(self, section: str, url: str, config: ServerConfig) -> None:
        """`section` is the name of `config` in the config file, for messages."""
        self.url, self._section, self._config = url, section, config
        self._session = requests.Session()
        self.headers = self._session.headers
        if urlsplit(url).hostname in ("127.0.0.1", "localhost", "::1"):
            self._session.trust_env = False
            self.headers["Accept-Encoding"] = "identity"  # On one machine, compression only costs CPU.
        if config.ca_file and not Path(config.ca_file).is_file():
            raise UserError(f"{section}.ca_file: there is no file {config.ca_file}")
        if config.token_file or config.basic_auth:
            self._session.auth = self._sign
            self._sign(requests.Request("GET", url).prepare())

    def close(self) -> None:
        self._session.close()

    def ask(self, method: str, path: str, parameters: Parameters) -> tuple[int, bytearray]:
        """Sends a request, and returns the reply's status and body. Redirects are not followed."""
        seconds, section = self._config.timeout_seconds, self._section
        try:
            with self._session.request(
                method,
                self.url + path,
                params=parameters if method == "GET" else None,
                data=parameters if method == "POST" else None,
                timeout=(min(seconds, _CONNECT_SECONDS), seconds),
                verify=self._config.ca_file or True,
                allow_redirects=False,
                stream=True,
            ) as reply:
                if reply.status_code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
                    raise UserError(
                        f"{self.url} refused us (HTTP {reply.status_code})."
                        f" Check the credentials in the config's `{section}` section."
                    )
                if (body := read_body(reply.raw, MAX_REPLY_BYTES)) is None:
                    raise UserError(f"{self.url} sent over {MAX_REPLY_BYTES >> 30} GiB in one reply.")
                return reply.status_code, body
        except requests.exceptions.SSLError:
            raise UserError(f"TLS to {self.url} failed. For a private CA, set {section}.ca_file.") from None
        except (requests.ReadTimeout, urllib3.exceptions.ReadTimeoutError):
            raise UserError(f"{self.url} took over {seconds:g} s. Raise {section}.timeout_seconds.") from None
        except (OSError, ValueError, urllib3.exceptions.HTTPError):
            raise NoServerError(
                f"Nothing answers at {self.url}. Give the address with --{section}.url."
                f" `wattledger up` prints it, and keeps it in the file {section}.url in its state directory."
            ) from None

    def _sign(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        """Secrets are read for each request, since they get rotated."""
        if basic := self._config.basic_auth:
            sign = requests.auth.HTTPBasicAuth(
                basic.username.encode(), read_secret(basic.password_file).encode()
            )
            return sign(request)  # type: ignore[no-any-return]
        token = read_secret(self._config.token_file or "").strip().removeprefix("Bearer ")
        if not token.isascii() or not token.isprintable():
            raise UserError(f"{self._config.token_file} must hold the token alone, on one line")
        request.headers["Authorization"] = f"Bearer {token}"
        return request
