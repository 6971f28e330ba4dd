import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import cavvy
from cavvy import InputError, results
from cavvy.contracts import Demonstrations, Progress
from cavvy.engine.learners.assembly import assemble
from cavvy.engine.plan import Imitating, Plan
from cavvy.registry.catalog import Catalog
from cavvy.runs.driver import Driver
from cavvy.stacked import Members
from cavvy.testing import check_method
from tests.kills import run_and_kill
from tests.platform.environments import Counting
from tests.plugins.imitation.aim import Aim
from tests.support import env_config

HERE = {"workers": 1, "quiet": True}
BRIEF = {"seeds": 2, "eval_every": 0, "eval_episodes": 16, **HERE}


class Cue(gymnasium.Env):
    """Pays at its third step for repeating the cue, which shows throughout or only at first.

    The cue's own action is forbidden at the second step.
    """

    observation_space = spaces.Dict({"cue": spaces.Discrete(3), "time": spaces.Box(0, 3, (1,))})
    action_space = spaces.Discrete(2)

    def __init__(self, hidden=False):
        self.hidden = hidden

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = int(self.np_random.integers(2)), 0
        return self.seen()

    def step(self, action):
        assert not (self.time == 1 and action == self.cue)
        self.time += 1
        observation, info = self.seen()
        return (
            observation,
            float(self.time == 3 and action == self.cue),
            self.time == 3,
            False,
            info,
        )

    def seen(self):
        cue = 2 if self.hidden and self.time else self.cue
        mask = np.arange(2) != (self.cue if self.time == 1 else -1)
        return {"cue": cue, "time": np.array([self.time], np.float32)}, {"action_mask": mask}


def knows(cue, observation):
    cue = observation["cue"] if cue is None else cue
    return cue, 1 - cue if observation["time"][0] == 1 else cue


def aims(state, observation):
    return state, observation + 4


class Door(gymnasium.Env):
    """Action 1 ends the episode. It pays nothing, so only lengths tell what was learned."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(2)
    _max_episode_steps = 10

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        return np.zeros(1, np.float32), 0.0, action == 1, self.time == 10, {}


def expert(function):
    return f"heuristic:{__name__}:{function.__name__}"


@pytest.mark.parametrize("method", ["bc", "dagger"])
@pytest.mark.parametrize(
    ("agent", "hidden", "settings"),
    [("ppo", False, {}), ("dqn", False, {}), ("ppo", True, {"network": "gru"})],
)
def test_supervised_methods_learn_with_masks_structure_and_memory(method, agent, hidden, settings):
    own = {"validate_every": 512} if method == "bc" else {"round_steps": 96, "n_envs": 8}
    run = cavvy.imitate(
        method,
        Cue,
        env_args={"hidden": hidden},
        agent=agent,
        expert=expert(knows),
        steps=4096 if method == "bc" else 480,
        settings=settings | own | {"learning_rate": 0.01},
        **BRIEF,
    )
    assert [member.score for member in run.members] == [1, 1]
    assert run.outcome["expert_return"] == 1


@pytest.mark.parametrize("agent", ["ppo", "sac", "td3"])
def test_cloning_fits_continuous_policies_and_training_starts_from_them(agent):
    learner = {"network.hidden": [32]}
    settings = learner | {"learning_rate": "lin_0.02", "batch_size": 32, "validation": 0}
    options = {"agent": agent, "expert": expert(aims), "max_demos": 64, "steps": 8192}
    run = cavvy.imitate("bc", Aim, settings=settings, **options, **BRIEF)
    assert min(member.score for member in run.members) > -0.1
    frozen = learner | {"learning_rate": 0} | ({"n_steps": 8} if agent == "ppo" else {})
    trained = cavvy.train(agent, Aim, start_from=run, steps=8, settings=frozen, **BRIEF)
    assert [m.score for m in trained.members] == [m.score for m in run.members]


def test_cloning_holds_whole_episodes_out_and_ends_with_its_best_weights():
    # Each episode repeats one state with its own coin's action, so nothing carries over.
    random = np.random.default_rng(0)
    episodes = [
        {
            "observations": np.tile(random.normal(size=4), (9, 1)),
            "actions": [random.integers(2)] * 8,
        }
        for _ in range(40)
    ]
    demos = cavvy.import_dataset(episodes, "noise")
    settings = {"validation": 0.5, "validate_every": 256, "patience": 6, "learning_rate": 0.01}
    run = cavvy.imitate("bc", "CartPole-v1", demos=demos, steps=50_000, settings=settings, **BRIEF)
    losses = results.metrics(run.name, "train/validation_loss")
    for member in run.members:
        own = losses[losses.member == member.index]
        assert "validation loss stopped falling" in member.reason
        assert member.steps == own.step[own.value.idxmin()] + 6 * 256
        assert own.value.iloc[-1] > own.value.min() > 0.5
    best = int(own.step[own.value.idxmin()])
    short = cavvy.imitate("bc", "CartPole-v1", demos=demos, steps=best, settings=settings, **BRIEF)
    assert short.members[1].weights_sha256 == run.members[1].weights_sha256
    cut = cavvy.imitate(
        "bc", "CartPole-v1", demos=demos, steps=best + 512, settings=settings, **BRIEF
    )
    extended = cavvy.resume(cut, steps=50_000, quiet=True)
    assert (
        results.metrics(extended.name, "train/loss").value.tolist()[-1]
        == (results.metrics(run.name, "train/loss").value.tolist()[-1])
    )
    assert cavvy.evaluate(run, episodes=1, **HERE).metrics["avg_value"] is None


ADVERSARIAL = {"n_steps": 16, "n_epochs": 4, "learning_rate": 0.005, "disc_every": 128}
ADVERSARIAL |= {"disc_learning_rate": 0.02, "disc_batch_size": 64}


@pytest.mark.parametrize("method", ["gail", "airl"])
@pytest.mark.parametrize(("action", "length"), [(0, 10), (1, 1)])
def test_with_absorbing_states_neither_staying_nor_leaving_pays_in_itself(method, action, length):
    # The discriminator sees no action, and one state. Only the absorbing one tells it anything.
    episode = {"observations": np.zeros((length + 1, 1)), "actions": [action] * length}
    demos = cavvy.import_dataset([episode | {"terminated": bool(action)}] * 4, "door")
    settings = ADVERSARIAL | {"use_action": False}
    run = cavvy.imitate(method, Door, demos=demos, steps=2048, settings=settings, **BRIEF)
    assert cavvy.evaluate(run, episodes=1, **HERE).metrics["avg_length"] == length


def test_airls_reward_teaches_a_fresh_agent_of_another_kind():
    episode = {"observations": np.zeros((2, 1)), "actions": [1], "terminated": True}
    demos = cavvy.import_dataset([episode], "door")
    run = cavvy.imitate("airl", Door, demos=demos, steps=2048, settings=ADVERSARIAL, **BRIEF)
    settings = {"learning_rate": 0.01, "train_freq": 8, "target_update_interval": 50, "gamma": 0.9}
    taught = cavvy.train("dqn", Door, reward_from=run, steps=800, settings=settings, **BRIEF)
    assert cavvy.evaluate(taught, episodes=1, **HERE).metrics["avg_length"] == 1
    assert taught.score.mean == 0
    with pytest.raises(InputError, match="reward_from"):
        cavvy.train("dqn", Door, preset=taught, **BRIEF)
    with pytest.raises(InputError, match=r"reward of .* does not fit"):
        cavvy.train("dqn", "CartPole-v1", reward_from=run, **BRIEF)


def test_a_step_is_worth_what_it_pays_beyond_the_absorbing_state():
    made, catalog = env_config(Counting), Catalog()
    found = made.spaces(catalog)
    episode = {"observations": np.zeros((3, 1)), "actions": [0, 0], "terminated": True}
    shown = Demonstrations.of(list(cavvy.dataset([episode])), found)
    plan = Plan("ppo", made, made, found, imitating=Imitating("gail", {"hidden": []}, shown))
    source = assemble(plan, catalog, [{}], Members([0]), Progress()).reward
    # The absorbing state has odds of 3 to 1 of being the expert's, and all other steps even odds.
    matrix, _ = source.network.layers()[0]
    with torch.no_grad():
        source.network.weights.zero_()
        matrix[0, 0, -1] = np.log(3)
    assert source.reward(shown.steps).flatten().tolist() == pytest.approx([np.log(2 / 4)] * 2)
    assert torch.equal(shown.steps.reward, torch.zeros(1, 2, 1))


@pytest.mark.parametrize(("agent", "paid"), [("ppo", 0.5 * np.log(2 * np.pi)), ("sac", 0)])
def test_airl_subtracts_the_log_chance_of_the_action_unless_its_learner_replays(agent, paid):
    made, catalog = env_config("Pendulum-v1"), Catalog()
    found = made.spaces(catalog)
    episode = {"observations": np.zeros((2, 3)), "actions": [[0.0]]}
    shown = Demonstrations.of(list(cavvy.dataset([episode], env="Pendulum-v1")), found)
    plan = Plan(agent, made, made, found, imitating=Imitating("airl", {}, shown))
    settings = {"scale_actions": False} if agent == "ppo" else {}
    source = assemble(plan, catalog, [settings], Members([0]), Progress()).reward
    source.network.weights.data.zero_()
    source.shaping.potential.weights.data.zero_()
    assert source.reward(shown.steps).item() == pytest.approx(paid)


@pytest.mark.parametrize(
    ("method", "agent", "settings"),
    [
        ("dagger", "ppo", {"round_steps": 16, "n_envs": 2, "network": "gru"}),
        ("gail", "dqn", {"learning_starts": 16, "train_freq": 8, "disc_every": 48}),
    ],
)
def test_a_killed_run_resumes_to_the_same_weights(method, agent, settings):
    options = {"agent": agent, "expert": expert(knows), "steps": 160, "settings": settings}
    options |= BRIEF | {"checkpoint_every": 32, "eval_episodes": 1}
    whole = cavvy.imitate(method, Cue, **options)
    run_and_kill(
        lambda: cavvy.imitate(method, Cue, name="cut", **options), (Driver, "after_advance"), 5
    )
    assert results.show("cut").status == "interrupted"
    resumed = cavvy.resume("cut", quiet=True)
    assert [m.weights_sha256 for m in resumed.members] == [m.weights_sha256 for m in whole.members]


def test_demonstrations_are_filtered_by_return_and_then_by_count():
    episodes = [
        {"observations": np.zeros((2, 4)), "actions": [0], "rewards": [reward]}
        for reward in (1, 7, 2, 9, 20)
    ]
    options = {"demos": cavvy.import_dataset(episodes, "d"), "steps": 1, **BRIEF}
    options["settings"] = {"validate_every": 1}
    run = cavvy.imitate("bc", "CartPole-v1", min_return=5, max_demos=2, **options)
    assert run.outcome["expert_return"] == 8
    with pytest.raises(InputError, match="No demonstration has a return of 21"):
        cavvy.imitate("bc", "CartPole-v1", min_return=21, **options)


@pytest.mark.parametrize(
    ("method", "env", "options", "cause"),
    [
        ("bc", "Acrobot-v1", {"demos": "cart"}, "'cart' does not fit the environment"),
        ("bc", "Acrobot-v1", {"demos": "seen"}, r"shape \(4,\), and not \(6,\)"),
        ("bc", "CartPole-v1", {"demos": "seen"}, "needs the expert's actions"),
        ("gail", "CartPole-v1", {"demos": "seen"}, "use_action=false"),
        ("bc", "CartPole-v1", {}, "needs 'demos'"),
        ("dagger", "CartPole-v1", {"demos": "cart"}, "asks an expert"),
        ("bc", "CartPole-v1", {"demos": "cart", "agent": "random"}, "with gradients"),
        ("airl", "CartPole-v1", {"demos": "cart", "agent": "dqn"}, "chance of each action"),
        ("bc", "CartPole-v1", {"demos": "cart", "settings": {"patients": 3}}, "'patience'"),
        ("gale", "CartPole-v1", {"demos": "cart"}, "Did you mean 'gail'"),
    ],
)
def test_what_cannot_work_is_refused_before_training(method, env, options, cause):
    cavvy.collect("random", env="CartPole-v1", episodes=1, name="cart", **HERE)
    cavvy.import_dataset([{"observations": np.zeros((3, 4))}], "seen")
    with pytest.raises(InputError, match=cause):
        cavvy.imitate(method, env, **options, **BRIEF)
    assert [run.name for run in results.runs()] == ["cart"]


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("bc", {"validate_every": 16, "batch_size": 8}),
        ("dagger", {"round_steps": 14, "batch_size": 8, "reuse": 1}),
        ("gail", {"disc_every": 20, "disc_batch_size": 16}),
        ("airl", {"disc_every": 20, "disc_batch_size": 16}),
    ],
)
def test_the_methods_keep_their_contract(method, settings):
    check_method(method, settings)
