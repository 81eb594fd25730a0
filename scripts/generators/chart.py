"""The chart's schema, from its default values and from the config's own, and the names that it accepts."""

import json
import re
from importlib import resources
from pathlib import Path
from typing import Any

import yaml
from msgspec import inspect

from wattledger.config import Config
from wattledger.config.budgets import PERIOD_WORDS, PERIODS
from wattledger.grid import yearly

Schema = dict[str, Any]

ROOT = Path(__file__).parents[2]
CHART = "deploy/helm/wattledger"
# Values whose keys are the user's own, or Kubernetes'.
_OPEN = {"resources", "nodeSelector", "labels", "dashboardLabels", "endpoint"}
_TYPES = {bool: "boolean", int: "integer", str: "string", list: "array", dict: "object"}
_KEYWORDS = {
    "ge": "minimum",
    "gt": "exclusiveMinimum",
    "le": "maximum",
    "lt": "exclusiveMaximum",
    "pattern": "pattern",
}
# `--set config.pue=1.2` gives text, which the program reads as a number.
_NUMBERS = {
    inspect.IntType: ("integer", r"^\d+$"),
    inspect.FloatType: ("number", r"^\d*\.?\d+([eE][-+]?\d+)?$"),
}


def _values(key: str, default: Any, given: dict[str, Schema]) -> Schema:
    """Helm ignores a misspelt value unless a schema forbids it."""
    if key in given:
        return given[key]
    schema: Schema = {"type": _TYPES[type(default)]}
    if default and isinstance(default, dict) and key not in _OPEN:
        properties = {name: _values(name, value, given) for name, value in default.items()}
        return schema | {"additionalProperties": False, "properties": properties}
    return schema


def _config(kind: inspect.Type, in_list: bool = False) -> Schema:
    """Unlike msgspec's own, this has no `anyOf`, whose errors would list every branch."""
    match kind:
        case inspect.Metadata():
            return _config(kind.type, in_list)
        case inspect.UnionType():
            parts = [_config(part, in_list) for part in kind.types if not isinstance(part, inspect.NoneType)]
            merged = {key: value for part in parts for key, value in part.items()}
            if len(parts) > 1 and "enum" in merged:
                merged["pattern"] = f"^({'|'.join(merged.pop('enum'))})$"
            return merged | {"type": [name for part in parts for name in part["type"]]}
        case inspect.StructType():
            return _section(kind, in_list)
        case inspect.DictType():
            values = _config(kind.value_type, in_list)
            return {"type": ["object"], "additionalProperties": values | {"type": [*values["type"], "null"]}}
        case inspect.VarTupleType():
            return {"type": ["array"], "items": _config(kind.item_type, True)} | _limits(kind, "Items")
        case inspect.LiteralType():
            return {"type": ["string"], "enum": list(kind.values)}
        case inspect.StrType():
            # No number, since Helm has by now read the team 007 as 7.
            return {"type": ["string"]} | _limits(kind, "Length")
        case inspect.IntType() | inspect.FloatType():
            name, pattern = _NUMBERS[type(kind)]
            return {"type": [name, "string"], "pattern": pattern} | _limits(kind)
        case inspect.BoolType():
            return {"type": ["boolean"]}
    raise TypeError(f"no schema for {kind}")


def _section(kind: inspect.StructType, in_list: bool) -> Schema:
    fields = {field.encode_name: _config(field.type, in_list) for field in kind.fields}
    # As in `load_yaml`, a key with no value has its default, except where that would widen a rule.
    for name, field in fields.items():
        if not in_list and name != "access":
            field["type"].append("null")
            field.get("enum", []).append(None)
    required = [field.encode_name for field in kind.fields if field.required]
    schema = {"type": ["object"], "additionalProperties": False, "properties": fields}
    return schema | ({"required": required} if required else {})


def _limits(kind: inspect.Type, counted: str = "") -> Schema:
    keywords = _KEYWORDS | {"min_length": f"min{counted}", "max_length": f"max{counted}"}
    found = {
        word: value for name, word in keywords.items() if (value := getattr(kind, name, None)) is not None
    }
    if "pattern" in found:
        found["pattern"] = found["pattern"].replace(r"\Z", "$")  # Go's spelling
    return found


def _names() -> dict[str, list[str]]:
    """For validate-config.yaml. In the schema, an error would list every one of them."""
    return {
        "zones": sorted([*yearly.zones(), *yearly.SAME_GRID]),
        "regions": sorted(yearly.regions()),
        "timezones": sorted(resources.files("tzdata").joinpath("zones").read_text().split()),
        "periods": sorted([*PERIODS, *(f"{period}ly" for period in PERIODS), *PERIOD_WORDS]),
    }


def files() -> dict[str, str]:
    config = _config(inspect.type_info(Config))
    # validate.yaml explains what became of Norway's NO.
    config["properties"]["grid"]["properties"]["zone"]["type"].append("boolean")
    config["properties"]["collector"]["properties"]["munge_user"]["type"].append("integer")  # a uid
    rules = "".join(path.read_text() for path in ROOT.glob("alerts/*.rules.yml"))
    given: dict[str, Schema] = {
        "config": config,
        "tag": {"type": ["string", "integer"]},
        "digest": {"type": "string", "pattern": "^(sha256:[0-9a-f]{64})?$"},
        "pullPolicy": {"enum": ["Always", "IfNotPresent", "Never"]},
        "cgroupVersion": {"enum": [1, 2]},
        "type": {"enum": ["ClusterIP", "NodePort", "LoadBalancer"]},
        "sslMode": {"enum": ["disable", "allow", "prefer", "require", "verify-ca", "verify-full"]},
        "auth": {"enum": ["", "password", "none"]},
        "scheme": {"enum": ["http", "https", "mtls"]},
        "disabledAlerts": {"type": "array", "items": {"enum": sorted(re.findall(r"- alert: (\w+)", rules))}},
    }
    # Helm adds `global` when this chart is part of another.
    values = yaml.safe_load((ROOT / CHART / "values.yaml").read_text()) | {"global": {}}
    return {
        f"{CHART}/values.schema.json": json.dumps(_values("", values, given), indent=2) + "\n",
        f"{CHART}/files/names.json": json.dumps(_names(), indent=0) + "\n",
    }
