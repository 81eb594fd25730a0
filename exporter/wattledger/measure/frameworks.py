"""Waits for the GPU work that a framework has queued. Nothing is imported, and no GPU is first used here."""

import sys
from collections.abc import Collection

from wattledger.measure import cuda


def synchronise(indices: Collection[int]) -> None:
    modules = sys.modules
    if (torch := modules.get("torch")) and torch.cuda.is_initialized():
        # Synchronising a card that the program has not used would make a context on it.
        for index in indices:
            if index < torch.cuda.device_count() and torch._C._cuda_hasPrimaryContext(index):
                torch.cuda.synchronize(index)
    # JAX has no barrier for a device. `live_arrays` would start its backend, so ask first whether it has.
    if (bridge := modules.get("jax._src.xla_bridge")) and bridge.backends_are_initialized():
        for array in modules["jax"].live_arrays():
            if not array.is_deleted():
                array.block_until_ready()
    if cupy := modules.get("cupy"):
        for index in indices:
            if cuda.has_context(index):
                cupy.cuda.Device(index).synchronize()
