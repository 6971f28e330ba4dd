"""The process in which a tracker runs. Its argument is the descriptor that leads to its parent."""

import signal
import sys
from multiprocessing.connection import Connection

from cavvy.stops import STOPS
from cavvy.tracking.copying import serve

for number in STOPS:  # A scheduler signals every process. This one ends with its parent.
    signal.signal(number, signal.SIG_IGN)
serve(Connection(int(sys.argv[1])))
