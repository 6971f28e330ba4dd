"""Builders that tests share."""

import contextlib

import torch

from cavvy.contracts import Progress
from cavvy.contracts.population import Member
from cavvy.engine.agents.learner import Learner
from cavvy.engine.envs.batches import Spares
from cavvy.engine.envs.config import EnvConfig
from cavvy.engine.envs.probe import probe
from cavvy.engine.learners.population import Population, deal
from cavvy.engine.plan import Plan
from cavvy.engine.processes.placement import Placement
from cavvy.references.objects import name_object
from cavvy.registry.catalog import Catalog
from cavvy.registry.choices import resolve
from cavvy.stacked import Members


def env_config(env, **arguments):
    return EnvConfig(name_object(env), arguments)


@contextlib.contextmanager
def lent(made, spaces, seeds, processes=1, **options):
    """A batch of environments, which is closed afterwards."""
    with (
        contextlib.closing(Spares()) as spares,
        spares.lend(made, [], spaces, seeds, processes=processes, **options) as batch,
    ):
        yield batch


def learner(agent, env, settings=None, seeds=(0,), total=None, device="cpu", **options):
    """A stacked learner for an environment's spaces. `settings` may be a list, one a seed."""
    catalog = Catalog()
    each = settings if isinstance(settings, list) else [settings or {}] * len(seeds)
    choices = [resolve(catalog, name_object(agent), own) for own in each]
    spaces = env_config(env).spaces(catalog)
    return Learner(choices, Members(seeds, device), spaces, Progress(total=total), **options)


@contextlib.contextmanager
def population(agent, env, settings=None, seeds=(0, 1), total=None, workers=1, device="cpu"):
    """A population with no store."""
    catalog, agent = Catalog(), name_object(agent)
    flat = resolve(catalog, agent, settings or {}).flat()
    made, spaces = probe(env_config(env), [])
    plan = Plan(agent, made, made, spaces, steps=total)
    members = [Member(index, seed, flat) for index, seed in enumerate(seeds)]
    hosts = Placement(workers).start()
    try:
        yield Population(plan, members, deal(range(len(seeds)), workers), hosts, [device])
    finally:
        for host in hosts:
            host.close()


def same(first, second):
    """Whether two states are equal, bit for bit."""
    return first.keys() == second.keys() and all(torch.equal(first[k], second[k]) for k in first)
