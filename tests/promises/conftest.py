from tests.manual.reader import follow, run_blocks

__all__ = ["follow", "run_blocks"]
