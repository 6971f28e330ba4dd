"""Checkpoints and demonstrations that are too large to hold twice."""

import gc
import pickle

import numpy as np
import pytest
import torch

import cavvy
from cavvy import results
from cavvy.contracts import Demonstrations
from cavvy.engine.agents.learner import Learner
from cavvy.engine.plan import Plan
from cavvy.registry.catalog import Catalog
from cavvy.stacked import give_up, is_spooled, move, pages, reserve, spools, tree_map
from cavvy.stacked.rows import take, take_over
from cavvy.store.artifacts import Artifact
from cavvy.store.pieces import StateFile
from tests.plugins.pictures import Snow
from tests.support import env_config, population, same

DQN = {"network": "mlp", "network.hidden": [4], "learning_starts": 380, "train_freq": 20}
FRAME = 64 * 64


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(pages, "PIECE_BYTES", 2**16)
    monkeypatch.setattr(spools, "_HELD_BYTES", 2**14)


@pytest.fixture
def written(monkeypatch):
    """The size of each piece that is written."""
    sizes, write = [], Artifact.write

    def noting(self, data):
        sizes.extend([len(data)] * ("/pieces/" in self.path))
        return write(self, data)

    monkeypatch.setattr(Artifact, "write", noting)
    return sizes


def train(steps, size=10**6, **options):
    settings = DQN | {"buffer_size": size, "exploration_fraction": 1e-9}
    options = {"checkpoint_every": 100, "eval_every": 0, "eval_episodes": 1, "workers": 1} | options
    env_args = {"side": 64, "longest": 400}
    return cavvy.train(
        "dqn", Snow, env_args=env_args, settings=settings, steps=steps, seeds=1, **options
    )


def weights(run):
    return [member.weights_sha256 for member in run.members]


def folder(workspace, run):
    return workspace / "artifacts" / "runs" / run.id


def test_state_of_every_type_comes_back_from_its_pieces(tmp_path):
    noise = torch.randn(3, 9000, 5, generator=torch.Generator().manual_seed(0))
    state = {"floats": noise, "flags": noise > 0, "halves": noise.bfloat16(), "few": noise[:, :2]}
    state |= {"turned": noise.transpose(1, 2), "spread": noise[:1].long().expand(3, -1, -1)}
    file = StateFile(Artifact(str(tmp_path)) / "state", Artifact(str(tmp_path)) / "pieces")
    assert len(file.write(state).pieces) > 20
    assert same(file.read(), state)


def test_only_what_was_given_up_is_freed_as_it_moves():
    def filled(make):
        return make((2, 2**17), dtype=torch.int32).fill_(7)

    def kept_after_moving(source):
        assert (move(source, reserve((2, 2**18), torch.int32)).sum(1) == 7 * 2**17).all()
        return float((source == 7).float().mean())

    assert (
        kept_after_moving(filled(reserve)) == kept_after_moving(give_up(filled(torch.empty))) == 1
    )
    assert kept_after_moving(give_up(filled(reserve))) < 0.1


def test_members_that_go_on_keep_their_rows():
    rows = reserve((3, 2**20), torch.int32).copy_(torch.arange(3 * 2**20).view(3, -1))
    state = {"own": rows[:, :-5], "shared": torch.arange(2**20).expand(3, -1), "few": torch.ones(3)}
    expected = take(state, [0, 2])
    assert same(take_over(state, [0, 2]), expected)


def test_a_checkpoint_writes_what_is_new_and_a_finished_run_keeps_one_copy(workspace, written):
    run = train(1000, name="long")
    kept = sum(file.stat().st_size for file in (folder(workspace, run) / "pieces").iterdir())
    weights_bytes = 4 * 4 * FRAME * 4  # The network, its target and Adam's two moments.
    assert 1000 * FRAME < kept < 1010 * FRAME + weights_bytes
    assert sum(written) < 1000 * FRAME + 11 * (weights_bytes + 2**16)
    assert max(written) <= 2**16
    assert len(list((folder(workspace, run) / "checkpoints").iterdir())) == 1


@pytest.mark.parametrize("size", [10**6, 150])
def test_a_run_resumes_exactly_from_pieces(size):
    assert weights(cavvy.resume(train(400, size), steps=600)) == weights(train(600, size))


@pytest.mark.parametrize("damage", ["missing", "altered"])
def test_a_damaged_piece_falls_back_on_the_checkpoint_before(
    damage, workspace, monkeypatch, capsys
):
    monkeypatch.setattr("cavvy.store.checkpoints.Checkpoints.keep_one_copy", lambda self: None)
    half = train(400)
    newest = max((folder(workspace, half) / "pieces").iterdir())
    newest.unlink() if damage == "missing" else newest.write_bytes(newest.read_bytes()[1:] + b"!")
    assert weights(cavvy.resume(half, steps=600)) == weights(train(600))
    assert "Falling back on the checkpoint at step 300" in capsys.readouterr().err


@pytest.mark.parametrize("total", [10**4, 10**9, None])
def test_the_first_metrics_come_at_once_and_later_ones_ever_more_rarely(total):
    plan, steps, closed = Plan("dqn", None, None, None, steps=total), 4, []
    while steps <= (total or 10**9):
        closed.append(steps)
        steps = max(steps + 4, (steps // plan.window(steps) + 1) * plan.window(steps))
    assert closed[:3] == [4, 8, 12]
    assert len(closed) < (300 if total else 2000)


def test_a_long_run_logs_its_first_update():
    run = cavvy.train("dqn", Snow, settings=DQN, steps=8000, seeds=1, workers=1, eval_every=0)
    assert results.metrics(run.name, "time/steps_per_second").step.min() == 20


def demonstrations():
    cavvy.collect("random", env=Snow, episodes=60, name="snow", workers=1)
    return cavvy.dataset("dataset:snow")


def test_large_demonstrations_lie_in_a_file_that_workers_share(workspace):
    episodes = demonstrations()
    shown = Demonstrations.of(iter(episodes), env_config(Snow).spaces(Catalog()), workspace)
    seen = np.concatenate([own.observations["observation"][1:] for own in episodes])
    assert np.array_equal(shown.steps.next_observation["observation"][0, :, 0], seen)
    assert is_spooled(shown.steps.observation["observation"])
    named = pickle.dumps(shown.nearby())
    assert len(named) < seen.nbytes / 4
    for sent in (named, pickle.dumps(shown)):
        tree_map(torch.testing.assert_close, pickle.loads(sent).steps, shown.steps)


def test_cloning_from_a_file_gives_the_weights_that_memory_does(monkeypatch):
    def clone(steps, workers):
        settings = {"network": "mlp", "validate_every": 128, "normalize_observations": True}
        options = {"settings": settings, "seeds": 2, "workers": workers, "eval_episodes": 1}
        return cavvy.imitate("bc", Snow, demos="dataset:snow", steps=steps, **options)

    demonstrations()
    resumed = cavvy.resume(clone(256, 2), steps=512)
    monkeypatch.setattr(spools, "_HELD_BYTES", 2**30)
    assert weights(resumed) == weights(clone(512, 2))


def test_a_large_learner_is_freed_as_soon_as_it_is_dropped():
    def alive():
        return sum(type(own) is Learner for own in gc.get_objects())

    gc.collect()
    gc.disable()
    try:
        before = alive()
        with population("dqn", Snow, {"network": "mlp", "network.hidden": [2048]}) as members:
            members.evaluate(1)
            assert alive() == before + 1
        assert alive() == before
    finally:
        gc.enable()
