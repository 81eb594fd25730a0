"""Questions to the CUDA driver, answered only if the program has already started it.

Starting it here would break CUDA in children that the program forks later.
"""

import ctypes
import os
from uuid import UUID


def _driver() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    except OSError:
        return None


def uuids() -> list[str] | None:
    """Returns the UUIDs of the visible GPUs by ordinal, or None if CUDA has not been started."""
    driver, count, device, uuid = _driver(), ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(16)
    if not driver or driver.cuDeviceGetCount(ctypes.byref(count)):
        return None
    found = []
    for ordinal in range(count.value):
        if driver.cuDeviceGet(ctypes.byref(device), ordinal) or driver.cuDeviceGetUuid(uuid, device):
            return None
        found.append(f"GPU-{UUID(bytes=uuid.raw)}")
    return found


def has_context(ordinal: int) -> bool:
    driver, flags, active = _driver(), ctypes.c_uint(), ctypes.c_int()
    if driver:
        driver.cuDevicePrimaryCtxGetState(ordinal, ctypes.byref(flags), ctypes.byref(active))
    return bool(active.value)
