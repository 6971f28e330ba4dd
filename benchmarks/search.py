"""Does PBT beat random search, what does it cost, and how fast is tuning beside Optuna over SB3?"""

import argparse
import json
import os
import statistics
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from helpers import measure, returns
from helpers.works import WORKS, Work

import cavvy

PPO_RANGES = {
    "learning_rate": "log:1e-5:3e-3",
    "gamma": "discount:0.9:0.999",
    "gae_lambda": "uniform:0.8:1",
    "clip_range": "uniform:0.1:0.4",
    "ent_coef": "log:1e-6:0.1",
}
LANDER = Work(
    "ppo",
    "envpool:LunarLander-v3",
    200_000,
    {"n_envs": 8, "n_steps": 256, "batch_size": 256, "n_epochs": 4},
)
PEER_TRIALS = 4


def flags(ranges: dict[str, str]) -> list[str]:
    return [f"--search={key}={text}" for key, text in ranges.items()]


def outcome(fraction: float, repeats: int = 10) -> None:
    """Random search is the same populations, from the same settings, with nobody ever replaced."""
    steps = int(LANDER.steps * fraction)
    methods: dict[str, dict[str, Any]] = {
        "random search": {"warmup": 2 * steps, "interval": steps},
        "truncation": {"strategy": "truncation"},
        "pb2": {"strategy": "pb2"},
        "truncation by training return": {"strategy": "truncation", "objective": "rollout/return"},
    }
    common = {"steps": steps, "seeds": repeats, "population": 4, "eval_every": 0, "quiet": True}
    common |= {"settings": LANDER.settings, "search": PPO_RANGES}
    winners = {}
    measure.header("Method", "IQM of winners", "Each winner", "Mean of all", "Beats random search")
    with tempfile.TemporaryDirectory() as os.environ["CAVVY_HOME"]:
        for name, options in methods.items():
            run = cavvy.pbt(LANDER.agent, LANDER.env, **common, **options)
            chosen = [f"run:{run.name}/{member.index}" for member in run.reported]
            winners[name] = own = [returns.played(policy, 50)[0] for policy in chosen]
            everyone = statistics.fmean(m.score for m in run.members if m.score is not None)
            chance = returns.improvement(own, winners["random search"])
            measure.row(name, *returns.described(own), f"{everyone:.0f}", chance)


def cost(fraction: float, repeats: int = 2) -> None:
    """Both evaluate ten times. Ranges are narrow, so that both play episodes of like length."""
    work = replace(WORKS["ppo-cartpole"], steps=int(30_000 * fraction))
    work = replace(work, settings=work.settings | {"learning_rate": 1e-3})
    narrow = flags({"learning_rate": "log:8e-4:1.2e-3"})
    plain = evolving = 0.0
    for _ in range(repeats):
        plain += measure.cavvy("train", work, "--seeds=8").seconds / repeats
        evolving += measure.cavvy("pbt", work, "--eval-every=0", *narrow).seconds / repeats
    measure.header("train, seconds", "pbt, seconds", "Ratio")
    measure.row(f"{plain:.1f}", f"{evolving:.1f}", f"{evolving / plain:.2f}")


def tuning(fraction: float, trials: int = 32, seeds: int = 3) -> None:
    work = replace(WORKS["ppo-cartpole"], steps=int(20_000 * fraction))
    ours = measure.cavvy("tune", work, "--trials", trials, "--pruner=none", *flags(PPO_RANGES))
    command = [sys.executable, Path(__file__), "--peer", json.dumps([work.steps, seeds])]
    with ThreadPoolExecutor(measure.CORES) as pool:
        peers = pool.map(
            lambda seed: measure.measure([*command, "--peer-seed", seed], measure.ONE_THREAD),
            range(measure.CORES),
        )
        times = [seconds for peer in peers for seconds in peer.output]
    theirs = statistics.fmean(times) * trials / measure.CORES
    measure.header("Cavvy, seconds", "Optuna over SB3, seconds", "Ratio", "Confirmed return")
    confirmed = ours.output["return"]["iqm"]
    measure.row(f"{ours.seconds:.1f}", f"{theirs:.1f}", f"{theirs / ours.seconds:.1f}", confirmed)


def peer_trials(steps: int, seeds: int, sampler_seed: int) -> list[float]:
    """One core's share of the peer's trials. Returns the seconds that each took."""
    import optuna
    from peers import peer

    def objective(trial: Any) -> float:
        values = {}
        for key, text in PPO_RANGES.items():
            kind, *ends = text.split(":")
            low, high = map(float, ends)
            if kind == "discount":
                values[key] = 1 - trial.suggest_float(key, 1 - high, 1 - low, log=True)
            else:
                values[key] = trial.suggest_float(key, low, high, log=kind == "log")
        work = Work("ppo", "CartPole-v1", steps, WORKS["ppo-cartpole"].settings | values)
        models = [peer.build(work, seed).learn(steps) for seed in range(seeds)]
        return statistics.fmean(peer.score(model, work, 0, episodes=5) for model in models)

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = optuna.samplers.TPESampler(seed=sampler_seed)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    study.optimize(objective, n_trials=max(1, PEER_TRIALS // measure.CORES))
    return [trial.duration.total_seconds() for trial in study.trials]


def main() -> None:
    parts = {part.__name__: part for part in (outcome, cost, tuning)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--fraction", type=float, default=1.0, help="of each budget")
    parser.add_argument("--peer", type=json.loads, help=argparse.SUPPRESS)
    parser.add_argument("--peer-seed", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.peer:
        print(json.dumps(peer_trials(*options.peer, options.peer_seed)))
        return
    for name in options.parts:
        parts[name](options.fraction)


if __name__ == "__main__":
    main()
