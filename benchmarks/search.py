"""Does PBT beat random search, what does it cost, and how fast is tuning beside Optuna over SB3?"""

import argparse
import json
import statistics
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from helpers import measure
from helpers.works import WORKS, Work

PPO_RANGES = {
    "learning_rate": "log:1e-5:3e-3",
    "gamma": "discount:0.9:0.999",
    "gae_lambda": "uniform:0.8:1",
    "clip_range": "uniform:0.1:0.4",
    "ent_coef": "log:1e-6:0.1",
}
DQN_RANGES = {
    "learning_rate": "log:1e-5:1e-2",
    "gamma": "discount:0.9:0.999",
    "exploration_final_eps": "uniform:0:0.2",
}
PEER_TRIALS = 4


def flags(ranges: dict[str, str]) -> list[str]:
    return [f"--search={key}={text}" for key, text in ranges.items()]


def outcome(fraction: float, repeats: int = 5) -> None:
    """Random search is the same population, from the same settings, with nobody ever replaced."""
    steps = int(30_000 * fraction)
    ppo, dqn = (replace(WORKS[name], steps=steps) for name in ("ppo-cartpole", "dqn-cartpole"))
    dqn = replace(dqn, settings=dqn.settings | {"network.hidden": [64, 64]})
    never = ["--warmup", 2 * steps, "--interval", steps]
    measure.header("Agent", "Method", "IQM of winners", "Each winner", "Mean of all members")
    for work, ranges, method, more in [
        (ppo, PPO_RANGES, "PBT", []),
        (ppo, PPO_RANGES, "random search", never),
        (dqn, DQN_RANGES, "PBT, shared buffer", ["--shared-buffer"]),
        (dqn, DQN_RANGES, "random search", never),
    ]:
        run = measure.cavvy(
            "pbt", work, "--seeds", repeats, "--eval-every=0", *flags(ranges), *more
        )
        measure.row(work.agent, method, *described(run.output))


def strategies(fraction: float, repeats: int = 6) -> None:
    """Populations of four, which start from the same settings under each strategy."""
    work = replace(WORKS["ppo-cartpole"], steps=int(16_000 * fraction))
    work = replace(work, settings=work.settings | {"n_epochs": 4})
    options = ["--seeds", repeats, "--population=4", "--eval-every=0", "--workers=1"]
    measure.header("Strategy", "IQM of winners", "Each winner", "Mean of all members")
    for strategy in ("truncation", "pb2"):
        run = measure.cavvy("pbt", work, *options, "--strategy", strategy, *flags(PPO_RANGES))
        measure.row(strategy, *described(run.output))


def described(result: dict[str, Any]) -> tuple[str, str, str]:
    returns = [member["return"] for member in result["members"]]
    return (
        "{iqm:.0f} [{low:.0f}, {high:.0f}]".format(**result["return"]),
        ", ".join(f"{returns[index]:.0f}" for index in result["reported"]),
        f"{statistics.fmean(own for own in returns if own is not None):.0f}",
    )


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
    parts = {part.__name__: part for part in (outcome, strategies, cost, tuning)}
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
