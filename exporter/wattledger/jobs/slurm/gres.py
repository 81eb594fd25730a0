"""Maps Slurm's GPU indices to cards. An index is a position in the node's part of gres.conf, not NVML's."""

import os
import re
from pathlib import Path

from wattledger.jobs import procfs
from wattledger.jobs.slurm import hostlist


def read_gres_conf(configured: str | None) -> str:
    beside = [Path(os.environ["SLURM_CONF"]).parent] if os.environ.get("SLURM_CONF") else []
    places = [*beside, Path("/etc/slurm"), Path("/etc/slurm-llnl"), Path("/run/slurm/conf")]
    paths = [configured] if configured else [str(place / "gres.conf") for place in places]
    return next(filter(None, (procfs.read(path, 4 << 20) for path in paths)), "")


def gpu_aliases(
    gres_conf: str, node_names: set[str], indices: list[int], has_mig: bool = False
) -> tuple[str, ...]:
    files: list[str] = []
    detect = ""
    for line in re.sub(r"#.*", "", gres_conf).replace("\\\n", " ").splitlines():
        keys = {key.lower(): value.strip('"') for key, value in re.findall(r"(\w+)\s*=\s*(\S+)", line)}
        if "nodename" in keys and node_names.isdisjoint(hostlist.expand(keys["nodename"])):
            continue
        if "autodetect" in keys and ("nodename" in keys or not detect):
            detect = keys["autodetect"].lower()
        if keys.get("name", "").lower() == "gpu":
            files += hostlist.expand(keys.get("file", "")) or [keys.get("multiplefiles", "")]
    if detect in ("nvml", "nvidia"):
        # Slurm then orders the cards by PCI address, as NVML does, but counts each MIG slice as one.
        return () if has_mig else tuple(f"nvidia-index:{index}" for index in indices)
    if not any(files):
        return tuple(f"amd-index:{i}" if detect == "rsmi" else f"nvidia{i}" for i in indices)
    devices = (re.search(r"(nvidia|renderD)\d+", files[index]) for index in indices if index < len(files))
    return tuple(device[0] for device in devices if device)
