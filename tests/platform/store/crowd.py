"""Small jobs for many processes, none of which should import the dashboard to find them."""

import os

import cavvy
from tests.platform.dials import Dial, Echo

SMALL = {"steps": 20, "seeds": 1, "workers": 1, "eval_episodes": 1, "quiet": True}
SEARCH = SMALL | {"search": {"gain": "uniform:0:5"}}
TUNE = SEARCH | {"trials": 2, "confirm": 1, "confirm_seeds": 1}
COLLECT = {"episodes": 2, "workers": 1, "quiet": True}


def job(number, start, workspace):
    os.environ["CAVVY_HOME"] = str(workspace)
    start.wait()
    [
        lambda: cavvy.train(Dial, Echo, **SMALL),
        lambda: cavvy.tune(Dial, Echo, **TUNE),
        lambda: cavvy.pbt(Dial, Echo, population=2, **SEARCH),
        lambda: cavvy.collect("random", env=Echo, **COLLECT),
    ][number % 4]()
