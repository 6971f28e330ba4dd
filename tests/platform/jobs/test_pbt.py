import json
import math

import numpy as np
import pytest
import torch

import cavvy
from cavvy import results
from cavvy.contracts import Range, SoloAgent, Standing
from cavvy.engine.learners.cohort import Cohort
from cavvy.engine.learners.population import Population
from cavvy_plugins.evolution.cso import CompetitiveSwarm
from cavvy_plugins.evolution.truncation import Truncation, TruncationSettings
from tests.kills import run_and_kill
from tests.platform.dials import Dial, Echo
from tests.platform.environments import Counting

PPO = {"n_steps": 16, "batch_size": 16, "n_epochs": 1, "normalize_observations": True}
DQN = {"learning_starts": 8, "batch_size": 8, "train_freq": 4, "network.hidden": [8]}


def pbt(agent=Dial, env=Echo, **options):
    usual = {"steps": 50, "interval": 10, "population": 5, "workers": 1, "quiet": True}
    usual |= {"eval_every": 0, "eval_episodes": 1}
    if agent is Dial:
        usual["search"] = {"gain": "uniform:0:5"}
    return cavvy.pbt(agent, env, **usual | options)


def fingerprint(run):
    return [m.weights_sha256 for m in run.members], run.outcome["lineage"]


@pytest.mark.parametrize(
    ("text", "value", "factor", "expected"),
    [
        ("log:1e-5:1e-2", 1e-3, 1.2, 1.2e-3),
        ("uniform:0.9:0.999", 0.99, 1.2, 0.999),
        ("discount:0.9:0.999", 0.99, 1.2, 0.988),
        ("int:1:20", 10, 1.2, 12),
        ("int:1:20", 2, 1.1, 3),
        ("int:0:20", 0, 1.1, 1),
        ("uniform:0:0.1", 0, 0.8, 0.02),
        ("choice:32,64,128", 64, 0.9, 32),
    ],
)
def test_scaling_keeps_a_value_in_its_range_and_its_type(text, value, factor, expected):
    scaled = Range.parse(text).scale(value, factor)
    assert scaled == pytest.approx(expected)
    assert type(scaled) is type(expected)


def test_a_discount_is_sampled_evenly_in_its_horizon():
    generator, own = np.random.default_rng(0), Range.parse("discount:0.9:0.999")
    assert np.median([own.sample(generator) for _ in range(4000)]) == pytest.approx(0.99, abs=1e-3)


def test_truncation_gives_each_setting_its_own_factor():
    ranges = dict.fromkeys("ab", Range.parse("uniform:0:100"))
    ranking = [
        Standing(member, -member, {"a": member + 1, "b": member + 1}) for member in range(10)
    ]
    strategy, generator = (
        Truncation(TruncationSettings(resample=0), ranges),
        np.random.default_rng(0),
    )
    moves = [move for _ in range(200) for move in strategy.evolve(ranking, generator, {})]
    factors = np.array(
        [[value / (move.source + 1) for value in move.values.values()] for move in moves]
    )
    assert ({m.target for m in moves}, {m.source for m in moves}) == ({8, 9}, {0, 1})
    assert (factors.min(), factors.max()) == pytest.approx((0.8, 1.2), abs=0.01)
    assert abs(np.corrcoef(factors.T)[0, 1]) < 0.15


def test_cso_moves_the_loser_with_momentum_in_log_space():
    class Halves:
        def permutation(self, size):
            return np.arange(size)

        def random(self, size):
            return np.array([0.25, 0.5])

    strategy, memory = CompetitiveSwarm(None, {"rate": Range.parse("log:1e-9:1")}), {}
    ranking = [Standing(4, 9, {"rate": 1e-2}), Standing(7, 1, {"rate": 1e-6})]
    first, second = (strategy.evolve(ranking, Halves(), memory)[0] for _ in range(2))
    assert (first.target, first.source) == (7, 4)
    # Half of four decades; then that again, with a quarter of the last move.
    assert [math.log10(move.values["rate"]) for move in (first, second)] == pytest.approx(
        [-4, -3.5]
    )


@pytest.mark.parametrize("direction", ["max", "min"])
def test_the_worst_member_goes_on_from_the_best_with_the_settings_it_is_given(direction):
    run = pbt(direction=direction, population=2, eval_every=10)
    generations, lineage = run.outcome["generations"], run.outcome["lineage"]
    assert [move["generation"] for move in lineage] == [1, 2, 3, 4]
    assert run.outcome["total_steps"] == 100
    for move, ended, following in zip(lineage, generations, generations[1:], strict=False):
        scores = [member["return"] for member in ended["members"]]
        assert scores[move["source"]] == {"max": max, "min": min}[direction](scores)
        copy, donor = (following["members"][move[role]] for role in ("member", "source"))
        assert move["before"] == ended["members"][move["member"]]["settings"]
        assert copy["metrics"]["train/gain"] == pytest.approx(move["after"]["gain"])
        assert copy["return"] == pytest.approx(scores[move["source"]] + move["after"]["gain"])
        assert donor["settings"] == ended["members"][move["source"]]["settings"]
    # The independent evaluation saw each member before it was replaced.
    independent = results.metrics(run.name, "eval/return").query("step == 10").value.tolist()
    assert independent == [member["return"] for member in generations[0]["members"]]


def test_a_copy_has_the_donors_optimiser_and_normaliser_but_its_own_noise():
    from tests.support import population, same

    with population("ppo", "CartPole-v1", PPO) as group:
        group.advance(32)
        group.copy(0, 1)
        cohort = group._hosts[0]._objects[0]
        donor, copy = cohort.export(0), cohort.export(1)
        assert same(donor, copy)
        assert donor["agent.optimizer.steps"] == 2 and donor["view.moments.0.count"] > 31
        assert not torch.equal(*cohort._learner.members.normal("act", 3))


def test_a_diverged_member_ranks_worst_and_is_brought_back():
    run = pbt(search={"gain": "choice:-5,-3,9"}, settings={"fatal_above": 0}, population=12)
    first, second = run.outcome["generations"][:2]
    gains = [member["settings"]["gain"] for member in first["members"]]
    moves = {m["member"]: m["source"] for m in run.outcome["lineage"] if m["generation"] == 1}
    diverged = [index for index, gain in enumerate(gains) if gain == 9]
    assert set(gains) == {-5, -3, 9}
    for index in diverged:
        assert "NaN" in first["members"][index]["failure"]
        assert gains[moves[index]] == -3
    assert any(second["members"][index]["return"] == -6 for index in diverged)
    assert run.winner.score == -15


def test_nobody_is_replaced_during_the_warm_up():
    assert {move["step"] for move in pbt(warmup=30).outcome["lineage"]} == {30, 40}


def test_separate_populations_never_mix_and_their_winners_give_the_interval():
    run = pbt(seeds=4, population=4, strategy="cso")
    assert all(move["member"] // 4 == move["source"] // 4 for move in run.outcome["lineage"])
    best = [max(member.score for member in run.members[g * 4 : g * 4 + 4]) for g in range(4)]
    assert run.score.mean == pytest.approx(np.mean(best)) and run.score.low < run.score.high
    assert cavvy.evaluate(f"run:{run.name}/best").score.mean == pytest.approx(max(best))


def test_pb2_resumes_exactly():
    options = {"strategy": "pb2", "population": 4, "settings": {"strategy.candidates": 50}}
    options |= {"checkpoint_every": 100}
    whole = pbt(**options, steps=40)
    pbt(name="half", **options, steps=30)
    assert fingerprint(cavvy.resume("half", steps=40, quiet=True)) == fingerprint(whole)


def test_a_logged_metric_can_be_the_objective():
    run = pbt(objective="train/gain", direction="min", steps=10)
    assert run.winner.settings["gain"] == min(member.settings["gain"] for member in run.members)
    with pytest.raises(cavvy.RunError, match="Did you mean 'train/gain'"):
        pbt(objective="train/gian")


@pytest.mark.parametrize("exported", [False, True])
def test_the_winners_schedule_replays_on_fresh_seeds(exported, tmp_path):
    run = pbt(steps=200, settings={"strategy.resample": 0.5})
    schedule = results.schedule(run.name)
    assert len(schedule) > 1
    (tmp_path / "found.json").write_text(json.dumps(schedule))
    source = tmp_path / "found.json" if exported else run
    replay = cavvy.train(Dial, Echo, steps=200, schedule=source, workers=1, quiet=True)
    assert [member.score for member in replay.members] == [run.winner.score] * 4
    assert not {m.seed for m in replay.members} & {m.seed for m in run.members}


@pytest.mark.parametrize(
    ("agent", "options"),
    [
        ("ppo", {"settings": PPO, "strategy": "cso"}),
        ("dqn", {"settings": DQN, "shared_buffer": True}),
    ],
)
def test_killed_while_copying_it_ends_with_the_same_weights_and_lineage(agent, options, workspace):
    options = options | {"steps": 320, "interval": 16, "population": 4, "checkpoint_every": 40}
    whole = pbt(agent, "CartPole-v1", keep_snapshots=2, **options)
    run_and_kill(
        lambda: pbt(agent, "CartPole-v1", name="hurt", keep_snapshots=2, **options),
        (Population, "copy"),
        at=7,
    )
    run_and_kill(lambda: cavvy.resume("hurt", quiet=True), (Cohort, "save"), at=2)
    resumed = cavvy.resume("hurt", quiet=True)
    assert fingerprint(resumed) == fingerprint(whole)
    assert resumed.outcome["generations"] == whole.outcome["generations"]
    files = list((workspace / "artifacts" / "runs" / resumed.id).rglob("*.*"))
    assert len(files) <= 2 * 2 + 4 * 2


def test_an_episode_that_outlasts_a_generation_keeps_its_members_last_value():
    options = {"steps": 96, "interval": 16, "env_args": {"length": 40}, "settings": PPO}
    search = {"learning_rate": "choice:lin_1e-3,lin_3e-4"}
    run = pbt("ppo", Counting, objective="rollout/return", search=search, **options)
    seen = [generation["members"][0]["objective"] for generation in run.outcome["generations"]]
    assert seen == [None, None, 40, 40, 40, 40]


def test_an_extended_run_goes_on_as_a_longer_one_would():
    whole, half = pbt(steps=100), pbt(steps=50)
    assert fingerprint(cavvy.resume(half, steps=100, quiet=True)) == fingerprint(whole)


class Marked(Counting):
    """Shows a number that its first seed decides, so that a step's origin can be told."""

    mark = None

    def reset(self, *, seed=None, options=None):
        self.mark = self.mark or seed % 1000 + 1
        return super().reset(seed=seed)[0] + 10 * self.mark, {}

    def step(self, action):
        observation, *rest = super().step(action)
        return observation + 10 * self.mark, *rest


def test_a_shared_buffer_shows_every_members_steps_to_all(monkeypatch):
    from cavvy.engine.processes import placement
    from cavvy.engine.processes.workers import Host

    hosts = [Host(), Host()]
    monkeypatch.setattr(placement.Placement, "start", lambda self: hosts)
    batches = []

    class Inspector:
        @cavvy.hookimpl
        def cavvy_run_ended(self):
            batches.extend(host._objects[n]._replay.sample(2000) for n, host in enumerate(hosts))

    run = pbt(
        "dqn",
        Marked,
        settings=DQN | {"n_steps": 2},
        shared_buffer=True,
        population=4,
        steps=40,
        interval=20,
        workers=2,
        plugins=[Inspector],
    )
    assert run.outcome["shared_buffer_size"] == run.outcome["total_steps"] == 160
    assert len(batches) == 2
    for batch in batches:
        seen, later = (s.observation["observation"] for s in (batch.current, batch.following))
        assert [len((own // 10).unique()) for own in seen] == [4, 4]
        assert torch.equal((later - seen).squeeze(-1) == 2, batch.reward > 1.5)
        assert set((later - seen).unique().tolist()) == {1, 2}


def test_a_solo_agent_evolves_across_worker_processes():
    class Climber(SoloAgent):
        def __init__(self, settings, spaces):
            super().__init__(settings, spaces)
            self.height = torch.nn.Linear(1, 1)
            torch.nn.init.zeros_(self.height.bias)
            self.optimizer = torch.optim.SGD(self.height.parameters())

        def act(self, observation, mask, greedy):
            return self.height(observation)

        def learn(self, experience):
            self.optimizer.zero_grad()
            (-self.height.bias).backward()
            self.optimizer.step()
            return {}

    run = pbt(Climber, workers=2, population=2, steps=30, settings={"n_steps": 10})
    path = [own["members"] for own in run.outcome["generations"]]
    [first, second] = run.outcome["lineage"]
    for move, before, after in [(first, *path[:2]), (second, *path[1:])]:
        expected = before[move["source"]]["return"] + move["after"]["learning_rate"]
        assert after[move["member"]]["return"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"search": {"batch_size": "choice:32,64"}}, "'batch_size' is structural"),
        ({"search": {"gama": "uniform:0:1"}}, "Did you mean 'gamma'"),
        ({"search": {"gamma": "uniform:0.5:2"}}, "less than or equal to 1"),
        ({"search": {"gamma": "log:0:1"}}, "above 0"),
        ({"search": {"gamma": "unifrom:0:1"}}, "Did you mean 'uniform'"),
        ({"search": {"gamma": "uniform:1"}}, "uniform:LOW:HIGH"),
        ({"shared_buffer": True}, "rollout, cannot be shared"),
        ({"strategy": "truncate"}, "Did you mean 'truncation'"),
        ({"settings": {"strategy.resampel": 1}}, "Did you mean 'strategy.resample'"),
        ({"objective": "retrun"}, "Did you mean 'return'"),
        ({"population": 1}, "'population' should be"),
    ],
)
def test_bad_input_is_refused_before_training(options, message, workspace):
    with pytest.raises(cavvy.InputError, match=message):
        pbt("ppo", "CartPole-v1", **options)
    assert not workspace.exists()
