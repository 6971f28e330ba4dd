"""The least time that a work's matrix products and convolutions could take on this machine."""

import contextlib
import functools
import timeit

import torch
from torch.utils.flop_counter import FlopCounterMode

from cavvy.engine.learners.cohort import Cohort
from cavvy.jobs.training.train import Train
from cavvy.specs.jobs import TrainSpec
from helpers.works import Work

_SIDE = 512


@functools.cache
def peak() -> float:
    """One core's operations a second, in a product of large matrices."""
    torch.set_num_threads(1)
    left, out = torch.rand(_SIDE, _SIDE), torch.empty(_SIDE, _SIDE)
    seconds = min(timeit.repeat(lambda: torch.mm(left, left, out=out), number=5, repeat=20)) / 5
    return 2 * _SIDE**3 / seconds


def core_seconds(work: Work) -> float:
    """For one member. torch counts the operations of one collection and its update."""
    given = {"agent": work.agent, "env": work.env, "settings": work.settings, "steps": work.steps}
    job = Train()
    job.check(TrainSpec.parse(given | {"seeds": 1, "preset": work.preset and f"zoo:{work.preset}"}))
    with contextlib.closing(Cohort(job.setup.plan, job.members(), "cpu")) as cohort:
        warm_up = job.setup.choice.flat().get("learning_starts", 0)
        [before] = cohort.report("advance", warm_up)[1]
        with FlopCounterMode(display=False) as counter:
            [after] = cohort.report("advance", before.steps + 1)[1]
    each = counter.get_total_flops() / (after.steps - before.steps)
    return each * (work.steps - warm_up) / peak()
