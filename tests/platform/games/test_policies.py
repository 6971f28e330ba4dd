"""Several policies in one environment."""

import pytest

import cavvy
from cavvy import results
from tests.plugins import relay
from tests.plugins.games import heuristic, named

SIGNAL, NIM = named("Signal"), named("env")
ONE = {"workers": 1, "quiet": True}
ROLES = {"policies.caller": "speaker", "policies.RUN*": "Listener"}
FAST = {"n_envs": 16, "n_steps": 8, "batch_size": 64, "n_epochs": 4, "learning_rate": 3e-3}
SMALL = {"n_envs": 2, "n_steps": 8, "batch_size": 8, "n_epochs": 1}
BRIEF = {"steps": 32, "seeds": 1, "eval_episodes": 4, **ONE}


def test_agents_with_unlike_spaces_learn_with_a_policy_each(tmp_path):
    run = cavvy.train(
        "mappo", SIGNAL, settings=ROLES | FAST, steps=4000, seeds=1, eval_every=2000, **ONE
    )
    assert run.to_json()["policy_returns"] == {"speaker": 1, "listener": 1}
    logged = {"rollout/return/speaker", "eval/return/listener", "train/listener/value_loss"}
    assert logged <= set(results.metric_names(run.name))
    cavvy.export(run, to=f"cavvy:{tmp_path}/both.cavvy")
    policy = cavvy.load(tmp_path / "both.cavvy", allow_import=["*"])
    env = policy.make_env()
    observations, _ = env.reset(seed=0)
    while env.agents:
        observations, rewards, *_ = env.step(policy.predict(observations))
    assert rewards == {"caller": 1, "runner": 1}


def test_a_policy_has_its_own_agent_and_settings_and_resumes_exactly():
    own = {"agent": "sac", "learning_starts": 8, "batch_size": 8, "buffer_size": 100}
    settings = ROLES | SMALL | {"policies.listener": own | {"frame_stack": 2}}
    settings |= {"policies.speaker.network": "gru", "policies.speaker.gamma": 0.5}
    options = BRIEF | {"steps": 96, "seeds": 2, "checkpoint_every": 48, "name": "whole"}
    whole = cavvy.train("ppo", SIGNAL, settings=settings, **options)
    assert {"train/listener/critic_loss", "train/speaker/clip_fraction"} <= set(
        results.metric_names("whole")
    )
    assert cavvy.fork("whole@48", quiet=True).members == whole.members
    faster = cavvy.fork("whole@48", settings={"policies.listener.learning_rate": 0.1}, quiet=True)
    assert faster.members[0].weights_sha256 != whole.members[0].weights_sha256
    with pytest.raises(cavvy.InputError, match="shapes what the checkpoint holds"):
        cavvy.fork("whole@48", settings={"policies.listener.frame_stack": 3})
    other = cavvy.fork("whole@48", settings={"gamma": 0.1}, quiet=True)
    assert other.members[0].weights_sha256 == whole.members[0].weights_sha256


def test_the_pattern_that_matches_fewest_agents_wins_and_a_fixed_policy_is_not_scored():
    settings = SMALL | {"policies": {"*": "crew", "anchor": "random"}}
    run = cavvy.train("ppo", relay.ENV, settings=settings, **BRIEF)
    each = run.agent_returns
    assert run.score.mean == pytest.approx((each["scout"] + each["closer"]) / 2)
    assert run.policy_returns == pytest.approx({"crew": run.score.mean, "random": each["anchor"]})


def test_a_learner_finds_what_a_heuristic_and_a_trained_partner_mean():
    options = {"steps": 2500, "seeds": 1, "eval_every": 0, **ONE}
    settings = FAST | {"policies": {"caller": heuristic("honest_caller"), "runner": "listener"}}
    assert cavvy.train("ppo", SIGNAL, settings=settings, name="a", **options).score.mean == 1
    settings = FAST | {"policies": {"caller": "speaker", "runner": "run:a"}}
    second = cavvy.train("ppo", SIGNAL, settings=settings, name="b", **options)
    assert second.policy_returns == {"speaker": 1, "run_a_listener": 1}
    assert cavvy.load(second).predict({"caller": [0.5]}) == {"caller": 6}
    assert cavvy.train("ppo", SIGNAL, start_from="run:b", **BRIEF).score.mean == 1
    with pytest.raises(cavvy.InputError, match="'run_a_listener', but not its weights"):
        cavvy.train("ppo", SIGNAL, preset="run:b", **BRIEF)


def test_a_policy_that_all_agents_shared_can_be_fixed_for_one():
    shared = cavvy.train("mappo", relay.ENV, settings=SMALL, name="all", **BRIEF)
    settings = SMALL | {"policies": {"scout": "run:all", "*": "rest"}}
    mixed = cavvy.load(cavvy.train("ppo", relay.ENV, settings=settings, **BRIEF))
    alone = cavvy.load(shared)
    for seed in range(8):
        (ours, infos), (theirs, _) = (own.make_env().reset(seed=seed) for own in (mixed, alone))
        assert (
            mixed.predict(ours, info=infos)["scout"] == alone.predict(theirs, info=infos)["scout"]
        )


def test_in_a_game_with_turns_a_seat_learns_to_beat_a_fixed_expert():
    settings = FAST | {"policies": {"player_0": "first", "player_1": heuristic("nim_expert")}}
    options = {"env_args": {"pile": 7}, "steps": 2500, "seeds": 1, "eval_every": 0, **ONE}
    run = cavvy.train("ppo", NIM, settings=settings, **options)
    assert (run.opponent, run.score.mean) == (None, 1)
    assert sorted(run.policy_returns.values()) == [-1, 1]


def test_in_a_game_with_turns_each_seats_policy_learns_from_its_own_games():
    settings = FAST | {"policies": {"player_0": "first", "player_1": "second"}, "ent_coef": 0.02}
    run = cavvy.train("ppo", NIM, settings=settings, steps=4000, seeds=1, eval_every=0, **ONE)
    assert run.opponent == "random" and min(run.policy_returns.values()) > 0.6


def test_one_policys_setting_can_be_searched_for_its_own_return():
    options = {"search": {"policies.speaker.learning_rate": "log:1e-4:1e-2"}, "population": 2}
    options |= {"objective": "return/speaker", "interval": 16, **BRIEF}
    run = cavvy.pbt("ppo", SIGNAL, settings=ROLES | SMALL, **options)
    [move] = run.outcome["lineage"]
    assert move["after"] != move["before"]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({}, "Give each a policy of its own"),
        ({"policies.caller": "a"}, "'runner' has no policy"),
        (ROLES | {"policies.runer": "b"}, "Did you mean 'runner'"),
        (ROLES | {"policies.*nner": "b"}, "Both .* give 'runner' a policy"),
        (ROLES | {"policies.speeker.gamma": 0.5}, "Did you mean 'speaker'"),
        (ROLES | {"policies.speaker.gama": 0.5}, "The policy 'speaker': .*Did you mean 'gamma'"),
        (ROLES | {"policies.speaker.n_envs": 3}, "All policies share 'n_envs'"),
        (ROLES | {"policies.speaker.n_steps": 3}, "They play together"),
        (ROLES | {"policies.listener.agent": "dqn"}, "'listener', dqn needs Discrete actions"),
        (ROLES | {"policies.speaker": 0.5}, "policies.NAME.KEY"),
        ({"policies.*": "random"}, "Every policy is fixed"),
        ({"policies": "speaker"}, "Write policies.AGENT=NAME"),
        (ROLES | {"policies.caller": "run:nowhere"}, "nowhere"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(settings, words):
    with pytest.raises(cavvy.InputError, match=words):
        cavvy.train("ppo", SIGNAL, settings=settings, **BRIEF)


def test_what_needs_one_policy_says_so(tmp_path):
    run = cavvy.train("ppo", SIGNAL, settings=ROLES | SMALL, **BRIEF)
    with pytest.raises(cavvy.InputError, match="Recording needs one policy"):
        cavvy.collect(run, **ONE)
    with pytest.raises(cavvy.InputError, match="An ONNX model needs one policy"):
        cavvy.export(run, to=f"onnx:{tmp_path}/a.onnx")
    with pytest.raises(cavvy.InputError, match="has one agent, and so one policy"):
        cavvy.train("ppo", "CartPole-v1", settings=ROLES, **BRIEF)
