"""Do leagues, several policies and QMIX learn what they should?

Each row trains one seed after another on all cores, and then plays games that training never saw.
A league has its default settings.
"""

import argparse
import contextlib
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from helpers import limits, measure

import cavvy
from cavvy import results

GAMES = Path(__file__).parents[1] / "tests/plugins/games.py"
CLASSIC = "pettingzoo:pettingzoo.classic."
MATCH, MOST_SECONDS = 400, 600
Figures = dict[str, tuple[float, float | None, float | None]]
"""Each with the least and the most that it may be."""


def shares(policy: str, against: str, greedy: bool = False) -> np.ndarray:
    [pair] = cavvy.tournament(policy, against, games=MATCH, greedy=greedy, **QUIET).outcome["pairs"]
    return np.array([pair["wins"], pair["draws"], pair["losses"]]) / MATCH


def tic_tac_toe(seed: int, fraction: float) -> Figures:
    with timed():
        run = cavvy.league("ppo", f"{CLASSIC}tictactoe_v3", **budget(seed, 200_000 * fraction, 2))
    best, perfect = f"run:{run.name}/best", f"heuristic:{GAMES}:perfect"
    return {
        "draws against perfect play": (shares(best, perfect)[1], 0.9, None),
        "wins against random moves": (shares(best, "random")[0], 0.85, None),
    }


def connect_four(seed: int, fraction: float) -> Figures:
    with timed():
        run = cavvy.league(
            "ppo", f"{CLASSIC}connect_four_v3", **budget(seed, 350_000 * fraction, 2)
        )
    by_step = results.ratings(run.name).groupby("step")["rating"].mean()
    first = f"run:{run.name}/{run.winner.index}@0"
    return {
        "rise in the mean rating": (by_step.iloc[-1] - by_step.iloc[0], 100, None),
        "rank correlation of rating and step": (
            np.corrcoef(by_step.rank(), range(len(by_step)))[0, 1],
            0.8,
            None,
        ),
        "wins of the last snapshot against the first": (
            shares(f"run:{run.name}", first)[0],
            0.9,
            None,
        ),
    }


def rock_paper_scissors(seed: int, fraction: float) -> Figures:
    options = budget(seed, 12_000 * fraction, 4) | {"env_args": {"max_cycles": 1}}
    with timed():
        run = cavvy.league("ppo", f"{CLASSIC}rps_v2", matchmaker="uniform", **options)
    played = cavvy.collect(f"run:{run.name}@mixture", episodes=1000, stochastic=True, **QUIET)
    moves = [episode.actions[0] for episode in cavvy.dataset(played)]
    distance = np.abs(np.bincount(moves, minlength=3) / len(moves) - 1 / 3).max()
    return {"largest distance of a move's share from a third": (distance, None, 0.1)}


def speaker_listener(seed: int, fraction: float) -> Figures:
    env = "pettingzoo:mpe2.simple_speaker_listener_v4"
    settings = {"policies": {"speaker_0": "speaker", "listener_0": "listener"}}
    options = budget(seed, 20_000 * fraction) | {"eval_episodes": MATCH, "eval_every": 0}
    with timed():
        run = cavvy.train("mappo", env, settings=settings, **options)
    chance = cavvy.evaluate("random", env=env, episodes=MATCH, **QUIET).score.mean
    return {"return": (run.score.mean, chance / 2, None), "return at random": (chance, None, None)}


def tag(seed: int, fraction: float) -> Figures:
    env = "pettingzoo:mpe2.simple_tag_v4"
    settings = {"policies": {"adversary_*": "predators", "agent_*": "prey"}}
    with timed():
        run = cavvy.train(
            "mappo", env, settings=settings, eval_every=0, **budget(seed, 150_000 * fraction)
        )
    options: dict[str, Any] = {"episodes": MATCH, "opponent": "random", **QUIET}
    trained = cavvy.evaluate(run, **options).policy_returns
    chance = cavvy.evaluate("random", env=env, **options).agent_returns
    return {
        "predators against random prey": (trained["predators"], 2 * chance["adversary_0"], None),
        "random predators": (chance["adversary_0"], None, None),
        "prey against random predators": (trained["prey"], chance["agent_0"] / 2, None),
        "random prey": (chance["agent_0"], None, None),
    }


def two_step(seed: int, fraction: float) -> Figures:
    """With the paper's settings: actions are always random while it learns."""
    settings = {"exploration_final_eps": 1.0, "gamma": 0.99, "target_update_interval": 200}
    settings |= {"buffer_size": 1000, "learning_starts": 200, "batch_size": 128, "train_freq": 1}
    options = budget(seed, 5_000 * fraction) | {"settings": settings}
    with timed():
        runs = [
            cavvy.train(own, f"pettingzoo:{GAMES}:TwoStep", **options) for own in ("qmix", "vdn")
        ]
    return {"qmix": (runs[0].score.mean, 8, 8), "vdn": (runs[1].score.mean, 7, 7)}


ROWS: dict[str, Callable[[int, float], Figures]] = {
    own.__name__.replace("_", "-"): own
    for own in (tic_tac_toe, connect_four, rock_paper_scissors, speaker_listener, tag, two_step)
}
QUIET: dict[str, Any] = {"quiet": True}
SECONDS: list[tuple[float, float]] = []


def budget(seed: int, steps: float, population: int | None = None) -> dict[str, Any]:
    """A league's members take consecutive seeds, so leagues are further apart."""
    size = {"population": population, "seed": 100 * seed} if population else {"seed": seed}
    return {"steps": round(steps), "seeds": 1, "env_workers": 1, **size, **QUIET}


@contextlib.contextmanager
def timed() -> Iterator[None]:
    def now() -> np.ndarray:
        used = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        return np.array([time.monotonic(), sum(own.ru_utime + own.ru_stime for own in used)])

    started = now()
    yield
    SECONDS.append(tuple(now() - started))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=list(ROWS), help=", ".join(ROWS))
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--fraction", type=float, default=1.0)
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    QUIET["workers"] = options.workers
    measure.header("Game", "Figure", "Each seed")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["CAVVY_HOME"] = scratch
        for name in options.rows:
            SECONDS.clear()
            seeds = [ROWS[name](seed, options.fraction) for seed in range(options.seeds)]
            for own, (wall, cpu) in zip(seeds, SECONDS, strict=True):
                own["seconds of training"] = round(wall), None, MOST_SECONDS
                own["CPU seconds"] = round(cpu), None, None
            for figure in seeds[0]:
                measure.row(name, figure, ", ".join(f"{own[figure][0]:.3g}" for own in seeds))
                for value, least, most in (own[figure] for own in seeds):
                    if least is not None:
                        limits.at_least(f"{name}: {figure}", value, least)
                    if most is not None:
                        limits.require(
                            value <= most, f"{name}: {figure} is {value:g}, above {most}"
                        )
            sys.stdout.flush()
    limits.finish()


if __name__ == "__main__":
    main()
