"""Reads the body of an HTTP reply, within limits."""

from collections.abc import Callable

import urllib3


def read_body(
    reply: urllib3.BaseHTTPResponse, max_bytes: int, is_overdue: Callable[[], bool] = lambda: False
) -> bytearray | None:
    """Returns None if the body is too long once decompressed, or is still arriving when it is overdue."""
    body = bytearray()
    while chunk := reply.read1(1 << 16, decode_content=True):
        body += chunk
        if len(body) > max_bytes or is_overdue():
            return None
    return body
