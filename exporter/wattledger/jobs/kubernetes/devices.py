"""Which GPUs the kubelet gave to which pod, from its pod-resources API.

That is one gRPC call with an empty request, so it is written out here: grpcio would add 12 MB to every node.
"""

import re
import socket
import struct
from collections.abc import Iterator

TIMEOUT_SECONDS = 5
MAX_REPLY_BYTES = 16 << 20
_DATA, _HEADERS, _RESET, _SETTINGS, _PING, _GO_AWAY, _WINDOW = 0, 1, 3, 4, 6, 7, 8
_END_STREAM = _ACK = 1
_END_HEADERS = 4
_REQUEST = {
    b":method": b"POST",
    b":scheme": b"http",
    b":path": b"/v1.PodResourcesLister/List",
    b":authority": b"localhost",
    b"content-type": b"application/grpc",
    b"te": b"trailers",
}


def pod_gpus(socket_path: str) -> dict[tuple[str, str], tuple[str, ...]]:
    """Aliases by namespace and pod name. Raises OSError or ValueError."""
    return parse_pods(_call(socket_path))


def parse_pods(message: bytes) -> dict[tuple[str, str], tuple[str, ...]]:
    pods = {}
    for pod in _fields(message, 1):
        resources = (resource for container in _fields(pod, 3) for resource in _fields(container, 2))
        gpus = (resource for resource in resources if re.search("/.*(gpu|mig)", _text(resource, 1)))
        ids = dict.fromkeys(device.decode() for resource in gpus for device in _fields(resource, 2))
        pods[_text(pod, 2), _text(pod, 1)] = tuple(map(_alias, ids))
    return pods


def _alias(device_id: str) -> str:
    card = re.sub(r"(::|/vgpu)\d+$", "", device_id)  # One replica of a shared card.
    return f"nvidia-index:{card}" if card.isdecimal() else card


def _text(message: bytes, number: int) -> str:
    return next(_fields(message, number), b"").decode()


def _fields(message: bytes, number: int) -> Iterator[bytes]:
    """The strings or messages in one field of a protocol buffer."""
    at = 0
    while at < len(message):
        tag, at = _varint(message, at)
        if tag & 7 == 0:
            _, at = _varint(message, at)
            continue
        size, at = _varint(message, at) if tag & 7 == 2 else ({1: 8, 5: 4}.get(tag & 7, -1), at)
        if not 0 <= size <= len(message) - at:
            raise ValueError("the reply is malformed")
        if tag == number << 3 | 2:
            yield message[at : at + size]
        at += size


def _varint(message: bytes, at: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(message[at : at + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, at + count + 1
    raise ValueError("the reply is malformed")


def _frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return struct.pack(">IBI", len(payload) << 8 | kind, flags, stream) + payload


def _call(socket_path: str) -> bytes:
    """HTTP/2 for a single stream. Reply headers go unread: a call that failed carries no message."""
    headers = b"".join(b"\0%c%s%c%s" % (len(key), key, len(value), value) for key, value in _REQUEST.items())
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as replies:
        connection.settimeout(TIMEOUT_SECONDS)
        connection.connect(socket_path)
        connection.sendall(
            b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
            + _frame(_SETTINGS, 0, 0, struct.pack(">HI", 4, MAX_REPLY_BYTES))  # The stream's window.
            + _frame(_WINDOW, 0, 0, struct.pack(">I", MAX_REPLY_BYTES))
            + _frame(_HEADERS, _END_HEADERS, 1, headers)
            + _frame(_DATA, _END_STREAM, 1, bytes(5))
        )
        body = bytearray()
        while len(head := replies.read(9)) == 9 and len(body) <= MAX_REPLY_BYTES:
            size_and_kind, flags, _stream = struct.unpack(">IBI", head)
            kind, payload = size_and_kind & 0xFF, replies.read(size_and_kind >> 8)
            if kind == _DATA:
                body += payload
                if len(body) >= 5 and len(body) == 5 + int.from_bytes(body[1:5]):
                    return bytes(body[5:])
            elif kind in (_SETTINGS, _PING) and not flags & _ACK:
                connection.sendall(_frame(kind, _ACK, 0, payload if kind == _PING else b""))
            elif kind in (_RESET, _GO_AWAY) or (kind == _HEADERS and flags & _END_STREAM):
                break
    raise ValueError("the kubelet refused the call")
