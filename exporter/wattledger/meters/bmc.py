"""A Redfish client that finds this server's chassis and reads its power."""

import ssl
from base64 import b64encode
from typing import TypeVar
from urllib.parse import quote

import msgspec
import urllib3
from msgspec import Struct, field

from wattledger.config.meters import RedfishConfig
from wattledger.host import Clock
from wattledger.meters.base import MeterError
from wattledger.secret_file import SecretError, read_secret

TIMEOUT_SECONDS = 20
MAX_REPLY_BYTES = 4 << 20
MAX_CHASSIS = 256
# BMCs lock an account after a few wrong passwords.
REFUSED_PAUSE_SECONDS = 900
CHASSIS = "/redfish/v1/Chassis"
_NAME_IT = "Set meters.redfish.chassis to the id of the chassis that is this server."
_CHECK_URL = "Check meters.redfish.url."
_TRUST_IT = "Set meters.redfish.ca_file to it or its issuer, and use a name in the url that it lists."
T = TypeVar("T")


class _Link(Struct):
    path: str = field(name="@odata.id")


class _Collection(Struct, rename="pascal"):
    members: list[_Link] = []


class _Links(Struct, rename="pascal"):
    computer_systems: list[_Link] = []


class _Chassis(Struct, rename="pascal"):
    id: str = ""
    chassis_type: str | None = None
    environment_metrics: _Link | None = None
    power: _Link | None = None
    links: _Links = field(default_factory=_Links)


class _Sensor(Struct, rename="pascal"):
    reading: float | None = None


class _EnvironmentMetrics(Struct, rename="pascal"):
    power_watts: _Sensor | None = None


class _PowerControl(Struct, rename="pascal"):
    power_consumed_watts: float | None = None


class _Power(Struct, rename="pascal"):
    power_control: list[_PowerControl] = []


class _NotServedError(MeterError):
    pass


class Bmc:
    def __init__(self, config: RedfishConfig, clock: Clock) -> None:
        self._config = config
        self._clock = clock
        self._pool: urllib3.HTTPConnectionPool | None = None
        self._chassis: _Chassis | None = None
        self._refused_secret, self._refused_until = "", 0.0

    def watts(self) -> float | None:
        chassis = self._chassis = self._chassis or self._find_chassis()
        if chassis.environment_metrics:
            try:
                sensor = self._get(chassis.environment_metrics.path, _EnvironmentMetrics).power_watts
            except _NotServedError:
                if not chassis.power:
                    raise
                sensor = None
            if sensor and sensor.reading is not None:
                return sensor.reading
        # The first control is the whole chassis; any others are parts of it.
        controls = self._get(chassis.power.path, _Power).power_control if chassis.power else []
        return controls[0].power_consumed_watts if controls else None

    def _find_chassis(self) -> _Chassis:
        named = self._config.chassis
        paths = [f"{CHASSIS}/{quote(named, safe='')}"] if named else self._all_chassis()
        found = [c for path in paths if (c := self._get(path, _Chassis)).environment_metrics or c.power]
        if not found:
            raise MeterError("no chassis reports its power", "Update the BMC, or set meters.overhead_watts.")
        # Chassis nest: a GPU board is one, and so is an enclosure of many servers.
        found = [c for c in found if c.links.computer_systems] or found
        found = [c for c in found if c.chassis_type in ("RackMount", "StandAlone", "Blade", "Sled")] or found
        if not named and (len(found) > 1 or len(found[0].links.computer_systems) > 1):
            ids = ", ".join(repr(chassis.id[:40]) for chassis in found[:20])
            raise MeterError(f"it is not clear which chassis is this server alone: {ids}", _NAME_IT)
        return found[0]

    def _all_chassis(self) -> list[str]:
        members = self._get(CHASSIS, _Collection).members
        if len(members) > MAX_CHASSIS:
            raise MeterError(f"the BMC lists more than {MAX_CHASSIS} chassis", _NAME_IT)
        return [member.path for member in members]

    def _get(self, path: str, schema: type[T]) -> T:
        secret = _authorization(self._config.credentials_file)
        if secret == self._refused_secret and self._clock.now().awake < self._refused_until:
            status, body = 401, b""
        else:
            status, body = self._request(path, secret)
            if status in (301, 302, 307, 308):  # Some BMCs insist on a closing slash.
                status, body = self._request(f"{path}/", secret)
            if status == 401:
                self._refused_secret = secret
                self._refused_until = self._clock.now().awake + REFUSED_PAUSE_SECONDS
        if status in (401, 403):
            remedy = f"Put a BMC account that may read the chassis in {self._config.credentials_file}."
            raise MeterError(f"the BMC refused the credentials (HTTP {status})", remedy)
        if status != 200:
            raise _NotServedError(f"HTTP {status} for {path[:200]}", "Check meters.redfish.url and .chassis.")
        try:
            return msgspec.json.decode(body, type=schema, strict=False)
        except (msgspec.DecodeError, RecursionError) as error:
            raise MeterError(f"{path[:200]} is not Redfish: {error}", _CHECK_URL) from None

    def _request(self, path: str, secret: str) -> tuple[int, bytes]:
        """Returns the status and body. The request goes to the configured host, whatever a link says."""
        # The pool is kept only after a success, so a new ca_file is read after any failure.
        reused, self._pool = self._pool, None
        pool = reused or self._open_pool()
        headers = {"Authorization": secret, "Accept": "application/json"}
        try:
            reply = pool.urlopen(
                "GET", path, headers=headers, assert_same_host=False, redirect=False, preload_content=False
            )
            body = reply.read(MAX_REPLY_BYTES + 1, decode_content=False)
        except urllib3.exceptions.HTTPError as error:
            pool.close()
            cause = error.__context__ or error
            if isinstance(cause, ssl.SSLCertVerificationError):
                problem = f"the BMC's certificate is not trusted: {cause.verify_message}"
                raise MeterError(problem, _TRUST_IT) from None
            if reused:  # The BMC may have closed the connection while it was idle.
                return self._request(path, secret)
            raise cause from None
        if len(body) > MAX_REPLY_BYTES:
            reply.close()
            raise MeterError(f"a reply is larger than {MAX_REPLY_BYTES >> 20} MiB", _CHECK_URL)
        self._pool = pool
        return reply.status, body

    def _open_pool(self) -> urllib3.HTTPConnectionPool:
        try:
            context = ssl.create_default_context(cafile=self._config.ca_file)
        except OSError as error:
            remedy = "Set meters.redfish.ca_file to a certificate in PEM format."
            raise MeterError(f"{self._config.ca_file}: {error.strerror}", remedy) from None
        # BMCs' certificates are often their own anchor, and lack extensions that strict checks demand.
        context.verify_flags = ssl.VERIFY_X509_PARTIAL_CHAIN
        return urllib3.connection_from_url(
            self._config.url, timeout=TIMEOUT_SECONDS, retries=False, ssl_context=context
        )


def _authorization(file: str) -> str:
    """Returns the Authorization header. The file is read each time, so a new password needs no restart."""
    remedy = "Write one line, USER:PASSWORD, in UTF-8 in meters.redfish.credentials_file."
    try:
        line = read_secret(file).strip()
    except SecretError as error:
        raise MeterError(f"{file}: {error.reason}", remedy) from None
    if "\N{REPLACEMENT CHARACTER}" in line:
        raise MeterError(f"{file}: not UTF-8", remedy)
    if "\n" in line or ":" not in line:
        raise MeterError(f"{file}: expected one line, USER:PASSWORD", remedy)
    return f"Basic {b64encode(line.encode()).decode()}"
