import shutil
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch

import cavvy
from cavvy import InputError
from cavvy.contracts import Origin
from cavvy.contracts.population import Member
from cavvy.policies import files
from cavvy.policies.policies import Policies

QUICK = {"workers": 1, "quiet": True}
TINY = QUICK | {"steps": 40, "eval_every": 40, "eval_episodes": 2}
NETWORK = """
from pathlib import Path
from torch import nn

Path(__file__).with_suffix(".ran").touch()

def Net(shape, size):
    return nn.Linear(shape[0], size)
"""


@pytest.fixture
def leave(tmp_path, monkeypatch):
    """Move to a colleague's machine, which has no workspace."""

    def go():
        monkeypatch.setenv("CAVVY_HOME", str(tmp_path / "theirs"))
        return tmp_path / "theirs"

    return go


def written(path, **changes):
    usual = Policies("made", "random", [], [Member(0, 0, {})], origin=Origin("CartPole-v1"))
    files.write_policy_file(replace(usual, **changes), None, path)
    return path


def wrapped(name, **arguments):
    return {"origin": Origin("CartPole-v1", {}, [{"wrapper": name, "arguments": arguments}])}


def test_a_colleague_gets_the_same_members_scores_and_actions(tmp_path, leave):
    settings = {"normalize_observations": True, "frame_stack": 2, "network": "gru"}
    wrappers = [{"ClipReward": {"max_reward": 0.5}}]
    run = cavvy.train("a2c", "CartPole-v1", seeds=3, settings=settings, wrappers=wrappers, **TINY)
    file = tmp_path / "policy.cavvy"
    cavvy.export(run, f"cavvy:{file}")
    cavvy.export(f"run:{run.name}/2", f"cavvy:{tmp_path}/one")
    seen = np.random.default_rng(0).normal(size=(200, 2, 4))
    actions, scored = cavvy.load(run).predict(seen), cavvy.evaluate(run, episodes=2, **QUICK)
    theirs = leave()
    np.testing.assert_array_equal(cavvy.load(file).predict(seen), actions)
    assert not theirs.exists()
    again = cavvy.evaluate(file, episodes=2, **QUICK)
    facts = [[(m.seed, m.returns, m.weights_sha256) for m in r.members] for r in (again, scored)]
    assert facts[0] == facts[1]
    [one] = cavvy.evaluate(f"cavvy:{tmp_path}/one", episodes=2, **QUICK).members
    assert (one.index, one.returns) == (2, scored.members[2].returns)


def test_training_starts_from_a_file(tmp_path, leave):
    run = cavvy.train("a2c", "Pendulum-v1", seeds=1, **TINY)
    cavvy.export(run, f"cavvy:{(file := tmp_path / 'policy.cavvy')}"), leave()
    still = {"settings": {"learning_rate": 1e-12}, "seed": 9, "seeds": 1}
    student = cavvy.train("a2c", "Pendulum-v1", start_from=file, **still, **TINY)
    seen = np.eye(3)
    np.testing.assert_allclose(
        cavvy.load(student).predict(seen), cavvy.load(file).predict(seen), 1e-4
    )


def test_a_users_network_runs_only_with_permission_and_from_the_colleagues_copy(tmp_path, leave):
    mine, sent = tmp_path / "mine" / "net.py", tmp_path / "sent" / "net.py"
    mine.parent.mkdir(), mine.write_text(NETWORK)
    run = cavvy.train("a2c", "CartPole-v1", seeds=1, settings={"network": f"{mine}:Net"}, **TINY)
    cavvy.export(run, f"cavvy:{(file := sent.with_name('policy.cavvy'))}")
    shutil.copy(mine, sent), shutil.rmtree(mine.parent), leave()
    with pytest.raises(InputError, match=f"--allow-import {sent}"):
        cavvy.load(file)
    assert not sent.with_suffix(".ran").exists()
    assert cavvy.load(file, allow_import=[str(sent)]).predict(np.zeros(4)) in (0, 1)
    assert cavvy.load(file, plugins=[sent]).predict(np.zeros(4)) in (0, 1)


@pytest.mark.parametrize(
    "changes",
    [
        {"agent": "trap:Agent"},
        {"plugins": ["colorsys"]},
        {"agent": "heuristic", "members": [Member(0, 0, {"function": "trap:act"})]},
        {"members": [Member(0, 0, {"reward": {"name": "intrinsic", "function": "a-trap:pay"}})]},
        {"members": [Member(0, 0, {"network": "/elsewhere/trap.py:any:Net"})]},
        {"origin": Origin("trap:CartPole-v1")},
        {"origin": Origin("gymnasium:trap:CartPole-v1")},
        {"origin": Origin("minigrid:os.getcwd")},
        {"origin": Origin("CartPole-v1", {"part": {"python:object": "a-trap:Part"}})},
        {"instruments": [{"wrapper": "trap.Wrapper", "arguments": {}}]},
        wrapped("TransformReward", func={"python:object": "os:getcwd"}),
        wrapped("RecordVideo", video_folder="anywhere"),
        wrapped("gymnasium.wrappers.rendering:os.getcwd"),
        wrapped("cavvy_plugins.connectors.gymnasium:load_module"),
    ],
)
def test_no_place_in_a_file_can_name_code_unasked(tmp_path, monkeypatch, changes):
    (tmp_path / "a-trap.py").touch()
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="--allow-import"):
        cavvy.load(written(tmp_path / "a.cavvy", **changes))


def test_a_zoo_model_travels_with_its_normaliser(data, tmp_path):
    reference, seen = f"zoo:{data}/zoo/a2c/MountainCar-v0_1", np.mgrid[-1:0:9j, -0.05:0.05:9j]
    cavvy.export(reference, f"cavvy:{(file := tmp_path / 'a.cavvy')}")
    ours, theirs = (cavvy.load(each).predict(seen.reshape(2, -1).T) for each in (file, reference))
    assert ours.tolist() == theirs.tolist() and len(set(ours)) > 1


def test_the_bot_travels_with_the_wrapper_of_an_installed_plugin(tmp_path):
    cavvy.export("babyai:bot", f"cavvy:{tmp_path}/bot.cavvy", env="babyai:GoToObj")
    assert cavvy.evaluate(tmp_path / "bot.cavvy", episodes=2, **QUICK).metrics["success_rate"] == 1


def test_cut_altered_newer_and_foreign_files_are_told_apart(tmp_path):
    file = written(tmp_path / "a.cavvy", weights={0: {"w": torch.ones(1, 64)}})
    whole = file.read_bytes()
    for data, cause in [
        (whole[:-4], "cut short"),
        (whole[:100], "cut short"),
        (whole[:-1] + b"\0", "altered"),
        (whole.replace(b"CartPole-v1", b"CartPole-v0"), "altered"),
        (whole.replace(b'format\\": 2', b'format\\": 3'), "format 3, from the newer Cavvy"),
        (safetensors.torch.save({"w": torch.ones(1)}), "not a Cavvy policy file"),
        (b"", "not a Cavvy policy file"),
    ]:
        file.write_bytes(data)
        with pytest.raises(InputError, match=f"a.cavvy.*{cause}"):
            cavvy.load(file)
    with pytest.raises(InputError, match="No such file"):
        cavvy.load(tmp_path / "b.cavvy")
