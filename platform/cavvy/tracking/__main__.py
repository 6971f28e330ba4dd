"""The process in which a tracker runs. Its argument is the descriptor that leads to its parent."""

import gc
import signal
import sys
from multiprocessing.connection import Connection

from cavvy.stops import STOPS


def main() -> None:
    for number in STOPS:  # A scheduler signals every process. This one ends with its parent.
        signal.signal(number, signal.SIG_IGN)
    gc.set_threshold(100_000)  # Python's 700 would sweep the heap all through the imports.
    from cavvy.tracking.copying import serve

    serve(Connection(int(sys.argv[1])))


if __name__ == "__main__":
    main()
