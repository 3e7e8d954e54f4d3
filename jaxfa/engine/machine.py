"""What the operating system allows this process."""

import contextlib
import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path

_PROC, _CGROUPS = Path("/proc"), Path("/sys/fs/cgroup")


def count_cores() -> int:
    """The cores that the process may run on, or a container's CPU quota if that is less."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(math.ceil(min(cores or 1, cpu_quota(_PROC, _CGROUPS))), 1)


@functools.cache
def cpu_quota(proc: Path, cgroups: Path) -> float:
    """The least CPU quota, in cores, of this process's control group and those above it."""
    quotas = [math.inf]
    for folder in _cpu_groups(proc, cgroups):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # versions 2 and 1
            # A missing file, "max" and -1 all mean that there is no quota.
            with contextlib.suppress(OSError, ValueError):
                quota, period = map(int, " ".join((folder / n).read_text() for n in names).split())
                quotas += [quota / period] if quota > 0 else []
    return min(quotas)


def _cpu_groups(proc: Path, cgroups: Path) -> Iterator[Path]:
    """A container sees its own group at the root, whatever path the process is told."""
    with contextlib.suppress(OSError):
        for line in (proc / "self" / "cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                own = Path(path.lstrip("/"))
                yield from (cgroups / controllers / part for part in (own, *own.parents))


def short_of_memory_maps() -> bool:
    """Whether the process has used half of what Linux allows."""
    try:
        limit = int((_PROC / "sys" / "vm" / "max_map_count").read_text())
        return (_PROC / "self" / "maps").read_bytes().count(b"\n") > limit // 2
    except OSError:
        return False
