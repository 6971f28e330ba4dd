"""How large a data file may be once it is unpacked."""

import os

from cavvy.errors import InputError


def memory_limit() -> int:
    """The most bytes that one file may take once it is unpacked: half of the machine's memory."""
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2


def require_memory(size: int, where: object) -> None:
    """Refuse what would take `size` bytes, if that is over the limit."""
    if size > memory_limit():
        raise InputError(
            f"{where} would unpack to {size / 2**30:,.1f} GiB, which is more than half of this "
            "machine's memory."
        )
