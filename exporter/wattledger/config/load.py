"""Reads a YAML file into a schema."""

import re
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import msgspec
import yaml

from wattledger.config.schema import Config
from wattledger.errors import UserError

MAX_BYTES = 1 << 20
MAX_VALUES = 200_000
T = TypeVar("T")


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as text for the schema to read: YAML makes Norway (`NO`) false, and team `007` 7."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }
    values = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        node = super().compose_node(parent, index)
        self._count(node)
        return node

    def _count(self, node: Any) -> None:
        """Aliases count in full each time, or a few lines could stand for billions of values."""
        self.values += 1
        if self.values > MAX_VALUES:
            raise yaml.YAMLError("too many values, once aliases are expanded")
        if not isinstance(node, yaml.ScalarNode):
            for child in node.value:
                self._count(child[1] if isinstance(child, tuple) else child)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(
                    problem=f"`{key.value}` is given twice", problem_mark=key.start_mark
                )
            seen.add(str(key.value))
        # A key with nothing after it, as left by commenting out a section's lines, means the default.
        return {
            key: value for key, value in super().construct_mapping(node, deep).items() if value is not None
        }


def load_yaml(path: Path, schema: type[T]) -> T:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise UserError(f"{path}: larger than the limit of {MAX_BYTES >> 20} MiB")
        return msgspec.convert(yaml.load(data, _TextLoader) or {}, schema, strict=False)
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        # Not str(error): that quotes the line, which may hold a secret.
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(f"{path}{line}: {error.problem}") from None
    except yaml.YAMLError as error:
        raise UserError(f"{path}: {error}") from None
    except RecursionError:
        raise UserError(f"{path}: nested too deeply") from None
    except msgspec.ValidationError as error:
        raise UserError(f"{path}: {_explain(str(error), schema)}") from None


def load_config(path: Path | None) -> Config:
    return load_yaml(path, Config) if path else Config()


def _explain(message: str, schema: type) -> str:
    """Put the path first and, where a key or a word is unknown, list those that are known."""
    problem, _, where = message.rpartition(" - at `$") if " - at `$" in message else (message, "", "")
    where = where.strip(".`")
    if "unknown field" in problem or "Invalid enum value" in problem:
        problem += f"; expected one of: {', '.join(_choices(schema, where))}"
    return f"{where}: {problem}" if where else problem


def _choices(schema: type, where: str) -> list[str]:
    def unwrap(info: Any) -> Any:
        while inner := next(
            (
                getattr(info, name)
                for name in ("types", "item_type", "value_type", "type")
                if hasattr(info, name)
            ),
            None,
        ):
            info = inner[0] if isinstance(inner, tuple) else inner
        return info

    info = unwrap(msgspec.inspect.type_info(schema))
    for name in re.findall(r"[a-z_]+", where):
        info = unwrap(next(field.type for field in info.fields if field.encode_name == name))
    return (
        [field.encode_name for field in info.fields]
        if hasattr(info, "fields")
        else list(map(str, info.values))
    )
