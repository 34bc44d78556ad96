"""What this machine has, found out without importing torch."""

import os
from pathlib import Path

_GPU_DRIVERS = ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd")


def usable_cores() -> int:
    """The logical cores that this process may run on."""
    return len(os.sched_getaffinity(0))


def may_have_gpu() -> bool:
    return os.environ.get("CUDA_VISIBLE_DEVICES") != "" and any(Path(each).exists() for each in _GPU_DRIVERS)
