"""Demonstration sessions, and the environments that a workspace knows."""

import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium
import psutil
import pytest

import cavvy
from cavvy import InputError, RunError, feedback, results
from tests.flows.waiting import has_ended, until
from tests.platform import playable

PATH = "tests.platform.playable:Path"


def processes(session):
    return [psutil.Process(pid) for pid in session.now.info["processes"]]


def walk(session):
    for _ in range(3):
        session.step("right")


def test_sessions_are_independent_and_limited_and_their_kept_episodes_are_a_dataset(monkeypatch):
    def start(rater):
        return feedback.open_session(PATH, "walks", rater=rater, seed=4, env_args={"reward": 2})

    monkeypatch.setenv("CAVVY_MAX_SESSIONS", "2")
    with ThreadPoolExecutor() as pool:
        ada, bob = pool.map(start, ["ada", "bob"])
        with ada, bob:
            with pytest.raises(InputError, match="2 sessions are open"):
                start("eve")
            place, running = ada.now.observation["observation"][1], processes(ada) + processes(bob)
            assert bob.now.observation["observation"][1] == place and ada.now.frame is None
            for illegal in ("left", 3, 0.5, "up", None, [0, 0], float("nan")):
                with pytest.raises(InputError, match="cannot be played"):
                    ada.step(illegal)
            with pytest.raises(InputError, match="nothing to keep"):
                ada.keep()
            for action in (0, -1):
                ada.step(action)
            assert (ada.steps, bob.steps) == (2, 0)
            walk(ada)
            walk(bob)
            with pytest.raises(InputError, match="episode is over"):
                ada.step("right")
            kept = list(pool.map(lambda own: own.keep(), [ada, bob, ada]))
            assert kept[0] == kept[2] and {own.episode for own in kept} == {0, 1}
            assert ada.reset().observation["observation"][1] != place
            walk(ada)
            ada.reset(seed=9)
            ada.step("right")
            ada.keep()
    assert all(map(has_ended, running)) and not ada.is_alive()

    stored = cavvy.dataset("dataset:walks")
    long, cut = stored[kept[0].episode], stored[2]
    assert len(stored) == 3 and stored.origin.env_args == {"reward": 2}
    assert long.observations["observation"][:, 0].tolist() == [0, 1, 0, 1, 2, 3]
    assert (long.actions.tolist(), long.rewards.tolist()) == ([0, -1, 0, 0, 0], [2, 0, 2, 4, 6])
    assert long.masks[:, 0].tolist() == [False, True, False, True, True]
    assert (long.terminated, long.truncated, len(long.infos)) == (True, False, 5)
    assert playable.Path().reset(seed=long.seed)[0][1] == place
    assert (cut.terminated, cut.truncated, len(cut), cut.seed) == (False, True, 1, 9)
    given = {own.targets[0]: (own.kind, own.rater) for own in feedback.records()}
    assert len(given) == 3 and given[kept[1]] == ("demonstration", "bob")
    with pytest.raises(InputError, match="another environment"):
        feedback.open_session("CartPole-v1", "walks")


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("break", "crashed.*the bridge fell"),
        ("hang", "hung.*in 2 s"),
        ("kill", "crashed.*SIGKILL"),
        ("idle", "after 1.5 s without a move"),
    ],
)
def test_a_session_that_ends_says_why_and_loses_no_episode(fault, said, monkeypatch):
    monkeypatch.setenv("CAVVY_SESSION_IDLE_SECONDS", "1.5" if fault == "idle" else "600")
    patience = 2 if fault == "hang" else 30
    session = feedback.open_session(PATH, "walks", patience=patience, env_args={"has_child": True})
    running = processes(session)
    if fault == "idle":
        walk(session)
    else:
        session.step("right")
        session.keep()
        session.reset()
        session.step("right")
    if fault == "kill":
        running[0].kill()
    elif fault != "idle":
        with pytest.raises(RunError, match=said):
            session.step(fault)
    until(lambda: not session.is_alive() and all(map(has_ended, running)))
    with pytest.raises(RunError, match=said):
        session.reset()
    session.keep()
    assert list(results.episodes("walks")["length"]) == ([3] if fault == "idle" else [1, 1])


def test_no_process_outlives_a_holder_that_is_killed():
    script = (
        "import sys; from cavvy import feedback\n"
        f"session = feedback.open_session({PATH!r}, 'walks', env_args={{'has_child': True}})\n"
        "print(session.now.info['processes'], flush=True); sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as holder:
        running = [psutil.Process(pid) for pid in json.loads(holder.stdout.readline())]
        holder.send_signal(signal.SIGKILL)
    until(lambda: all(map(has_ended, running)), seconds=30)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"dataset": "a/b"}, "'/'"),
        ({"dataset": "played"}, "not made by demonstrating"),
        ({"rater": " "}, "needs a name"),
        ({"rater": "scripted"}, "scripted teacher"),
        ({"seed": -1}, "whole number"),
        ({"env_arg": {}}, "Did you mean 'env_args'"),
    ],
)
def test_bad_input_is_refused_before_a_process_starts(options, said):
    cavvy.import_dataset([{"observations": [[0.0], [1.0]], "actions": [0]}], "played")
    before = psutil.Process().children()
    with pytest.raises(InputError, match=said):
        feedback.open_session(PATH, **{"dataset": "walks"} | options)
    assert psutil.Process().children() == before


def test_environments_are_known_from_runs_and_from_adding():
    def names():
        return [own.name for own in feedback.known_environments()]

    assert names() == []
    quick = {"episodes": 1, "workers": 1, "quiet": True}
    for name, arguments in {"one": {}, "two": {}, "brief": {"max_episode_steps": 5}}.items():
        cavvy.evaluate("random", env="CartPole-v1", name=name, env_args=arguments, **quick)
    cavvy.evaluate("random", env=lambda: gymnasium.make("CartPole-v1"), **quick)
    file = f"{Path(playable.__file__).relative_to(Path.cwd())}:Path"
    added = feedback.add_environment(file, "path", env_args={"reward": 3})
    assert added.env == f"{playable.__file__}:Path" and added.spaces["masked"]
    assert names() == ["CartPole-v1", "CartPole-v1 as in brief", "path"]
    assert feedback.add_environment(file, "path", env_args={"reward": 3}).name == "path"

    for env, name, said in [
        ("CartPole-v1", "path", "Another environment"),
        ("CartPol-v1", None, "CartPole-v1"),
        (lambda: playable.Path(), "live", "Put it in a file"),
    ]:
        with pytest.raises(InputError, match=said):
            feedback.add_environment(env, name)
    with pytest.raises(InputError, match="the run 'one' used it"):
        feedback.remove_environment("CartPole-v1")
    feedback.remove_environment("path")
    assert names() == ["CartPole-v1", "CartPole-v1 as in brief"]
