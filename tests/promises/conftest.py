from tests.manual.reader import program, run_blocks

__all__ = ["program", "run_blocks"]
