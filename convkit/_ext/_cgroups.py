"""The limits that Linux's control groups, of version 1 or 2, put on this process."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from convkit._args.basic import ceil_div

_PROCESS = Path("/proc/self")


def _lines(path: Path) -> list[str]:
    try:
        return path.read_text("utf-8", "surrogateescape").splitlines()
    except OSError:
        return []


def _mounted_path(field: str) -> Path:
    return Path(re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), field))


def _folders(process: Path, controller: str) -> list[Path]:
    """The process's own group and its parents, as far up as they are mounted."""
    groups = {}
    for line in _lines(process / "cgroup"):
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(group)
    own, others = [], []
    for line in _lines(process / "mountinfo"):
        mount, _, system = (part.split(" ") for part in line.partition(" - "))
        kind, options = system[0], system[-1].split(",")
        if kind not in groups or (kind == "cgroup" and controller not in options):
            continue
        root, point = map(_mounted_path, mount[3:5])
        if groups[kind].is_relative_to(root):
            inner = groups[kind].relative_to(root)
            own += [point / level for level in (inner, *inner.parents)]
        else:
            others.append(point)
    # Some containers mount their group under another name than the one that the process is told.
    return own or others


def _numbers(process: Path, controller: str, *choices: tuple[str, ...]) -> Iterator[list[int]]:
    """From each group, the numbers in each choice of files that sets a limit."""
    for folder in _folders(process, controller):
        for names in choices:
            with suppress(OSError, ValueError):  # an unlimited group says "max", or -1
                numbers = [int(n) for name in names for n in (folder / name).read_text().split()]
                if min(numbers) > 0:
                    yield numbers


def cpu_quota(process: Path = _PROCESS) -> int:
    """Cores that the tightest quota pays for, or 0 without one."""
    quotas = _numbers(process, "cpu", ("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"))
    return min((ceil_div(*quota) for quota in quotas), default=0)


def memory_limit(process: Path = _PROCESS) -> float:
    """Bytes under the tightest limit, or infinity without one."""
    limits = _numbers(process, "memory", ("memory.max",), ("memory.limit_in_bytes",))
    return min((limit for (limit,) in limits), default=math.inf)
