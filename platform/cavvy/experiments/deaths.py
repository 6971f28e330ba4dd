"""When to try a stage again, and when to give it up."""

from dataclasses import dataclass

RETRIES = 5
_PAUSES = (0, 0, 1, 4, 16, 64)


@dataclass
class Deaths:
    """How many attempts have died since the work last got further than ever before."""

    count: int = 0
    progress: int = 0

    def add(self, progress: int) -> None:
        """`progress` is as `Submission.progress` gives it now."""
        if progress > self.progress:
            self.count, self.progress = 0, progress
        self.count += 1

    @property
    def are_too_many(self) -> bool:
        return self.count > RETRIES

    @property
    def pause(self) -> int:
        """Polling intervals to wait before the next. A server may take minutes to come back."""
        return _PAUSES[self.count]

    @property
    def verdict(self) -> str:
        return f"Gave up after {self.count} attempts with no progress between."
