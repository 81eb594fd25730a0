"""A Redfish client that finds this server's chassis and reads its power."""

import ssl
from base64 import b64encode
from http.client import HTTPException, HTTPSConnection
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote, urlsplit

import msgspec
from msgspec import Struct, field

from wattledger.config.meters import RedfishConfig
from wattledger.host import Clock
from wattledger.meters.base import MeterError

TIMEOUT_SECONDS = 20
MAX_REPLY_BYTES = 4 << 20
MAX_CHASSIS = 256
# BMCs lock an account after a few wrong passwords.
REFUSED_PAUSE_SECONDS = 900
CHASSIS = "/redfish/v1/Chassis"
_NAME_IT = "Set meters.redfish.chassis to the id of the chassis that is this server."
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
        self._connection: HTTPSConnection | None = None
        self._chassis: _Chassis | None = None
        self._refused = ("", 0.0)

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
        secret = _authorization(Path(self._config.credentials_file))
        if secret == self._refused[0] and self._clock.now().awake < self._refused[1]:
            status, body = 401, b""
        else:
            status, body = self._request(path, secret)
            if status in (301, 302, 307, 308):  # Some BMCs insist on a closing slash.
                status, body = self._request(f"{path}/", secret)
            if status == 401:
                self._refused = secret, self._clock.now().awake + REFUSED_PAUSE_SECONDS
        if status in (401, 403):
            remedy = f"Put a BMC account that may read the chassis in {self._config.credentials_file}."
            raise MeterError(f"the BMC refused the credentials (HTTP {status})", remedy)
        if status != 200:
            raise _NotServedError(f"HTTP {status} for {path[:200]}", "Check meters.redfish.url and .chassis.")
        try:
            return msgspec.json.decode(body, type=schema, strict=False)
        except (msgspec.DecodeError, RecursionError) as error:
            raise MeterError(f"{path[:200]} is not Redfish: {error}", "Check meters.redfish.url.") from None

    def _request(self, path: str, secret: str) -> tuple[int, bytes]:
        """Always to the configured host, whatever the BMC's links say."""
        reused, connection = self._connection, self._connection or self._connect()
        self._connection = None
        try:
            connection.request("GET", path, headers={"Authorization": secret, "Accept": "application/json"})
            reply = connection.getresponse()
            body = reply.read(MAX_REPLY_BYTES + 1)
        except ssl.SSLCertVerificationError as error:
            raise MeterError(
                f"the BMC's certificate is not trusted: {error.verify_message}",
                "Set meters.redfish.ca_file to it or its issuer, and use a name in the url that it lists.",
            ) from None
        except (OSError, HTTPException):
            connection.close()
            if reused:  # The BMC may have closed it while it was idle.
                return self._request(path, secret)
            raise
        if len(body) > MAX_REPLY_BYTES:
            connection.close()
            raise MeterError(
                f"a reply is larger than {MAX_REPLY_BYTES >> 20} MiB", "Check meters.redfish.url."
            )
        self._connection = connection
        return reply.status, body

    def _connect(self) -> HTTPSConnection:
        try:
            context = ssl.create_default_context(cafile=self._config.ca_file)
        except OSError as error:
            remedy = "Set meters.redfish.ca_file to a certificate in PEM format."
            raise MeterError(f"{self._config.ca_file}: {error.strerror}", remedy) from None
        # BMCs' certificates are often their own anchor, and lack extensions that strict checks demand.
        context.verify_flags = ssl.VERIFY_X509_PARTIAL_CHAIN
        return HTTPSConnection(urlsplit(self._config.url).netloc, timeout=TIMEOUT_SECONDS, context=context)


def _authorization(file: Path) -> str:
    """Read each time, so that a new password needs no restart."""
    remedy = "Write one line, USER:PASSWORD, in UTF-8 in meters.redfish.credentials_file."
    try:
        with file.open(encoding="utf-8-sig") as text:
            lines = [line for line in text.read(4096).splitlines() if line.strip()]
    except (OSError, UnicodeError) as error:
        raise MeterError(f"{file}: {getattr(error, 'strerror', 'not UTF-8')}", remedy) from None
    if len(lines) != 1 or ":" not in lines[0]:
        raise MeterError(f"{file}: expected one line, USER:PASSWORD", remedy)
    return f"Basic {b64encode(lines[0].strip().encode()).decode()}"
