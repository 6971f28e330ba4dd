"""A compiled update does what the plain one does, or else the run goes on without it."""

import os
import random

import pytest
import torch

import cavvy
from cavvy import results
from cavvy.runs import setup
from cavvy.runs.driver import Driver
from cavvy.stacked.compiler import build, compiled
from cavvy.stacked.kernels.native import kernel
from cavvy.store import runs
from cavvy.store.snapshots import Snapshots
from cavvy.store.workspace import Workspace
from cavvy_plugins.agents import PPO
from tests.kills import run_and_kill
from tests.plugins import relay

ON_POLICY = {"n_envs": 2, "n_steps": 8, "batch_size": 8, "n_epochs": 2, "learning_rate": 0.01}
OFF_POLICY = {"learning_starts": 8, "batch_size": 8, "train_freq": 4, "network.hidden": [8, 8]}
OFF_POLICY |= {"learning_rate": 0.003}
DROQ = {"target_dropout": True, "policy_delay": 2}
# The bias of a ReLU unit that is always on has no gradient before a batch norm either.
CROSSQ = {"network.activation": "tanh", "critic.activation": "tanh", "critic.hidden": [8]}
CROSSQ |= {"renorm_warmup_steps": 1}
RAINBOW = {"double": True, "duelling": True, "buffer": "prioritized", "explorer": "noisy"}
BRIEF = {"seeds": 2, "steps": 32, "workers": 1, "eval_every": 0, "eval_episodes": 1, "quiet": True}
POLE, PENDULUM = "CartPole-v1", "Pendulum-v1"
CASES = {
    "ppo": ("ppo", POLE, ON_POLICY | {"target_kl": 0.001, "clip_range": "lin_0.2"}),
    "ppo-lstm": ("ppo", PENDULUM, ON_POLICY | {"network": "lstm", "sequence_length": 4}),
    "ppo-sde": ("ppo", PENDULUM, ON_POLICY | {"use_sde": True, "accumulate_gradients": True}),
    "ppo-cnn": ("ppo", "benchmarks/helpers/catch.py:Catch", ON_POLICY | {"network": "cnn"}),
    "a2c": ("a2c", POLE, {"n_steps": 4}),
    "vdqn": ("vdqn", POLE, OFF_POLICY),
    "dqn": ("dqn", POLE, OFF_POLICY | {"double": True, "buffer": "prioritized"}),
    "ddpg": ("ddpg", PENDULUM, OFF_POLICY),
    "td3": ("td3", PENDULUM, OFF_POLICY),
    "sac": ("sac", PENDULUM, OFF_POLICY),
    "droq": ("sac", PENDULUM, OFF_POLICY | {"critic.norm": "layer", "critic.dropout": 0.1} | DROQ),
    "tqc": ("tqc", PENDULUM, OFF_POLICY | {"n_quantiles": 5}),
    "crossq": ("crossq", PENDULUM, OFF_POLICY | CROSSQ),
    "rainbow": ("qrdqn", POLE, OFF_POLICY | RAINBOW | {"n_quantiles": 5}),
    "pqn": ("pqn", POLE, ON_POLICY),
    "iql": ("iql", PENDULUM, OFF_POLICY),
    "td3bc": ("td3bc", PENDULUM, OFF_POLICY),
    # A bias before batch norm has no gradient, so with a tiny epsilon it would follow rounding.
    "batch-norm": ("a2c", POLE, {"n_steps": 4, "network.norm": "batch", "rms_prop_eps": 0.01}),
    "mappo": ("mappo", relay.ENV, ON_POLICY),
    "mat": ("mat", relay.ENV, ON_POLICY),
    "vdn": ("vdn", relay.ENV, OFF_POLICY),
} | {
    name: ("ppo", POLE, ON_POLICY | {"network.activation": name})
    for name in ("relu", "elu", "leaky_relu", "gelu", "silu")
}
REALLY_COMPILED = tuple(CASES) if os.environ.get("CAVVY_TEST_COMPILE_ALL") else ("ppo", "sac")
"""Each takes Inductor 20 seconds or more."""


def replayed(source, announces):
    """The trace as Inductor is given it, run an operation at a time."""

    def call(name, *args, **kwargs):
        if not name.startswith("cavvy."):
            return build.call(name, *args, **kwargs)
        how, *reads, first, second = args
        reads, made = [own.contiguous() for own in reads], [torch.empty(first), torch.empty(second)]
        addresses = [own.data_ptr() for own in (*reads, *made)]
        kernel(name.removeprefix("cavvy."))(int(how[1]), 1, int(how[2]), *addresses)
        return made

    exec(source, scope := {"torch": torch, "call": call})
    return torch.no_grad()(lambda tensors: scope["update"](*tensors))


@pytest.fixture
def without_inductor(monkeypatch):
    sources = []
    monkeypatch.setattr(compiled, "_load", lambda *own: sources.append(own[0]) or replayed(*own))
    return sources


def weights(run):
    workspace = Workspace.current()
    saved = Snapshots(workspace, runs.find(workspace, run.id))
    return [saved.read(own[-1]) for own in saved.by_member().values()]


def agrees_with_plain(case, capfd):
    agent, env, settings = CASES[case]
    settings = settings | {"max_episode_steps": 6}
    plain, fast = (
        cavvy.train(agent, env, settings=settings, compile=how, **BRIEF)
        for how in ("never", "always")
    )
    assert "not compiled" not in capfd.readouterr().err
    assert fast.provenance["compiled"] and not plain.provenance["compiled"]
    torch.testing.assert_close(weights(fast), weights(plain), atol=2e-4, rtol=1e-3)
    logged = [
        results.metrics(run.name).query("name.str.startswith('train/')") for run in (fast, plain)
    ]
    assert len(logged[0]) and logged[0]["name"].tolist() == logged[1]["name"].tolist()
    assert logged[0]["value"].tolist() == pytest.approx(logged[1]["value"].tolist(), 1e-2, 1e-3)


@pytest.mark.parametrize("case", CASES)
def test_the_trace_of_every_agent_does_what_its_update_does(case, without_inductor, capfd):
    agrees_with_plain(case, capfd)
    assert without_inductor


@pytest.mark.parametrize("case", REALLY_COMPILED)
def test_so_does_the_machine_code(case, capfd, monkeypatch):
    if compiled.find_compiler() is None:
        pytest.skip("needs a C++ compiler")
    monkeypatch.setenv("PYTHONOPTIMIZE", "1")  # Inductor must not inherit it.
    agrees_with_plain(case, capfd)


def test_workers_share_one_compilation_and_a_resume_is_exact(monkeypatch):
    """Neither another number of members, nor retuning or stopping one, needs another."""
    if compiled.find_compiler() is None:
        pytest.skip("needs a C++ compiler")
    agent, env, settings = CASES["ppo"]
    options = BRIEF | {"settings": settings, "compile": "always", "steps": 96}
    whole = cavvy.train(agent, env, **options)
    monkeypatch.setenv("CXX", "false")
    compiled._load.cache_clear()
    run_and_kill(lambda: cavvy.train(agent, env, name="cut", **options), (Driver, "checkpoint"), 4)
    assert cavvy.resume("cut", quiet=True).members == whole.members
    assert cavvy.train(agent, env, **options | {"workers": 2}).members == whole.members


def test_changing_settings_and_members_keeps_the_trace(without_inductor):
    class Meddling(cavvy.contracts.Callback):
        def on_update(self, run):
            run.members[0].retune({"learning_rate": 0.0})
            if len(run.members) > 1:
                run.members[-1].stop()

    options = BRIEF | {"settings": ON_POLICY, "compile": "always", "seeds": 3}
    first = cavvy.train("ppo", POLE, **options | {"steps": 16})
    run = cavvy.train("ppo", POLE, callbacks=[Meddling], **options | {"steps": 64})
    assert [member.steps for member in run.members] == [64, 32, 16]
    assert run.members[0].weights_sha256 == first.members[0].weights_sha256
    assert len(set(without_inductor)) == 1


class Scaled(PPO):
    def policy_loss(self, batch, policy, ratio):
        return super().policy_loss(batch, policy, ratio) * self.factor(ratio)

    def factor(self, ratio):
        return 2.0


class ByProgress(Scaled):
    def factor(self, ratio):
        return 1 - self.progress.fraction


class Annealed(Scaled):
    weight = 1.0

    def factor(self, ratio):
        return self.weight

    def learn(self, buffer):
        self.weight = 1.0 if self.progress.steps < 32 else -1.0
        return super().learn(buffer)


class Counting(Scaled):
    calls = 0

    def factor(self, ratio):
        self.calls += 1
        return self.calls


class Branching(Scaled):
    def factor(self, ratio):
        return 2.0 if ratio.max() > 1.01 else 1.0


class Drawing(Scaled):
    def factor(self, ratio):
        return random.random()


@pytest.mark.parametrize(
    ("agent", "words"),
    [
        (Scaled, None),
        (ByProgress, "reads the run's progress"),
        (Annealed, "reads 'weight', which changes"),
        (Counting, "changes 'calls' in Python"),
        (Branching, "needs a tensor's values in Python"),
        (Drawing, "draws from a global generator"),
    ],
)
def test_a_subclass_is_compiled_unless_that_would_change_it(agent, words, without_inductor, capfd):
    options = BRIEF | {"settings": ON_POLICY, "seeds": 1, "steps": 48}
    plain, fast = (cavvy.train(agent, POLE, compile=how, **options) for how in ("never", "always"))
    torch.testing.assert_close(weights(fast), weights(plain), atol=2e-4, rtol=1e-3)
    said = capfd.readouterr().err
    assert said.count("not compiled") == bool(words) and (words or "") in said


def test_a_run_that_stopped_compiling_resumes_exactly(without_inductor):
    options = BRIEF | {"settings": ON_POLICY, "seeds": 1, "compile": "always"}
    whole = cavvy.train(Annealed, POLE, **options | {"steps": 80})
    half = cavvy.train(Annealed, POLE, **options | {"steps": 48})
    assert cavvy.resume(half, steps=80, quiet=True).members == whole.members


def test_the_choice_is_made_once_by_the_amount_of_work(without_inductor, monkeypatch, capfd):
    options = BRIEF | {"settings": ON_POLICY}
    short = cavvy.train("ppo", POLE, **options)
    monkeypatch.setattr(setup, "_STEPS_THAT_REPAY", 16)
    assert not cavvy.resume(short, steps=64, quiet=True).provenance["compiled"]
    assert not without_inductor
    assert cavvy.train("ppo", POLE, **options | {"steps": 64}).provenance["compiled"]
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert not cavvy.train("ppo", POLE, **options | {"steps": 64}).provenance["compiled"]
    assert capfd.readouterr().err.count("no C++ compiler") == 1


def test_bfloat16_changes_only_the_rounding_of_updates():
    settings = OFF_POLICY | {"network.hidden": [256, 256], "batch_size": 64, "learning_rate": 1e-4}
    exact, rounded = (
        cavvy.train("dqn", POLE, settings=settings | {"precision": own}, **BRIEF)
        for own in ("float32", "bfloat16")
    )
    torch.testing.assert_close(weights(rounded), weights(exact), atol=2e-3, rtol=0)
    assert torch.backends.mkldnn.matmul.fp32_precision != "bf16"
