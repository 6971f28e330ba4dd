"""How large a data file may be once it is unpacked."""

import functools
import os
from pathlib import Path

from cavvy.errors import InputError


@functools.cache
def memory_limit() -> int:
    """The most bytes that one file may take once it is unpacked.

    That is half of the machine's memory, or of a container's if it has less.
    """
    sizes = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        path = Path("/sys/fs/cgroup", name)
        if os.access(path, os.R_OK) and (text := path.read_text().strip()).isdigit():
            sizes.append(int(text))
    return min(sizes) // 2


def require_memory(size: int, where: object) -> None:
    """Refuse what would take `size` bytes, if that is over the limit."""
    if size > memory_limit():
        raise InputError(
            f"{where} would unpack to {size / 2**30:,.1f} GiB, which is more than half of this "
            "machine's memory."
        )
