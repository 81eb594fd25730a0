import re
import subprocess

import msgspec
import pytest
import yaml

from tests.support.programs import ROOT
from wattledger.config import Config, load_config

LISTED = subprocess.check_output(["git", "ls-files", "*.md"], cwd=ROOT, text=True).split()
PAGES = {name: (ROOT / name).read_text() for name in LISTED}


def anchors(path):
    headings = re.findall(r"^#+ (.+)", path.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    broken = []
    for name, text in PAGES.items():
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", text):
            path = (ROOT / name).parent / target if target else ROOT / name
            if not path.exists() or (anchor and anchor not in anchors(path)):
                broken.append(f"{name}: {target}#{anchor}")
    assert broken == []


def config_examples():
    for name, text in PAGES.items():
        for block in re.findall(r"^```yaml\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
            first = next(yaml.safe_load_all(block))
            if isinstance(first, dict) and first and first.keys() <= set(Config.__struct_fields__):
                yield pytest.param(block, id=name)


@pytest.mark.parametrize("example", list(config_examples()))
def test_config_examples_load(example, tmp_path):
    (tmp_path / "example.yml").write_text(example)
    assert isinstance(load_config(tmp_path / "example.yml"), Config)


def test_every_config_key_is_documented():
    sections = msgspec.json.schema(Config)["$defs"].values()
    keys = {key for section in sections for key in section.get("properties", ())}
    manual = "".join(text for name, text in PAGES.items() if name.startswith("docs/"))
    assert {key for key in keys if not re.search(rf"[`.]{key}`|\b{key}:", manual)} == set()
