"""How much memory a fit may spend on kernel rows."""

from pathlib import Path

import psutil

_AUTOMATIC_SHARE = 0.4
_UNASKED = 2**25  # bytes; asking the system would take a good part of so small a fit
_CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
# For each cgroup controller field: its folder, limit, usage, and the reclaimable part of usage.
_CGROUP_FILES = {
    "": ("", "memory.max", "memory.current", "inactive_file"),
    "memory": ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def budget(cache_size: float | str, wanted: int = 2**60) -> int:
    """The bytes that `cache_size` allows, which is a number of MB or "auto", up to `wanted`."""
    if not isinstance(cache_size, str):
        return int(min(min(cache_size, 2**40) * 2**20, wanted))
    return wanted if wanted <= _UNASKED else min(wanted, int(_AUTOMATIC_SHARE * available()))


def available() -> int:
    """The bytes that this process can still take, under its container's limits too."""
    return max(0, min([psutil.virtual_memory().available, *_container_headrooms()]))


def _container_headrooms() -> list[int]:
    if not _CGROUP_MEMBERSHIP.exists():
        return []
    headrooms = []
    for line in _CGROUP_MEMBERSHIP.read_text().splitlines():
        _, controller, path = line.split(":", 2)
        if controller not in _CGROUP_FILES:
            continue
        mount, limit, usage, reclaimable = _CGROUP_FILES[controller]
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents):
            folder = _CGROUP_ROOT / mount / group
            try:
                room = int((folder / limit).read_text()) - int((folder / usage).read_text())
                counters = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
            except (OSError, ValueError):  # not mounted here, or the limit is "max"
                continue
            headrooms.append(room + int(counters.get(reclaimable, 0)))
    return headrooms
