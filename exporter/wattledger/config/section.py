"""What all parts of the schema share."""

import re
from typing import Annotated

from msgspec import Meta, Struct

Watts = Annotated[float, Meta(ge=0, le=100_000)]


class Section(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """A mapping in the file. A `ValueError` from `__post_init__` is reported with the mapping's path."""


def checked_pattern(key: str, pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except (re.error, OverflowError) as error:
        raise ValueError(f"`{key}`: expected a regular expression, got {pattern!r}: {error}") from None
