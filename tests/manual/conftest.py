from tests.manual.reader import follow, program, run_blocks

__all__ = ["follow", "program", "run_blocks"]
