"""What all parts of the schema share."""

from typing import Annotated

from msgspec import Meta, Struct

Watts = Annotated[float, Meta(ge=0, le=100_000)]


class Section(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """A mapping in the file. A `ValueError` from `__post_init__` is reported with the mapping's path."""
