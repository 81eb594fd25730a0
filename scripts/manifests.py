"""Rewrites the plain Kubernetes manifests from the chart. Unlike the other generators, it needs Helm."""

import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[1]
HEADER = "# Generated from the Helm chart by `python -m scripts.manifests`.\n"


def files() -> dict[Path, str]:
    return {
        ROOT / "deploy/kubernetes" / name: HEADER + _render(name)
        for name in ("rbac.yaml", "node.yaml", "collector.yaml")
    }


def _render(template: str) -> str:
    command = ["helm", "template", "wattledger", "deploy/helm/wattledger", "--namespace=wattledger"]
    command += ["--set=image.repository=localhost/wattledger,config.grid.zone=world"]
    command += ["--set=config.prometheus.url=http://prometheus:9090"]
    command += [f"--show-only=templates/{template}"]
    text = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout
    # Kustomize restarts the pods for a new config in its own way.
    return re.sub(r"(?m)^(# Source: .*| *annotations:\n *checksum/config: .*|)\n", "", text)


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text)
