"""The BabyAI network, and the encoding that it reads."""

import itertools

import numpy as np
import pytest
import torch
from gymnasium import spaces

import cavvy
from cavvy import InputError
from cavvy.spaces import Leaf
from cavvy.stacked import Members
from cavvy.testing import check_network
from cavvy_plugins.connectors.babyai import vocabulary
from cavvy_plugins.networks.babyai import ModulatedCells
from cavvy_plugins.networks.missions import MissionEncoder

pytest.importorskip("minigrid")

MISSION = Leaf(("mission",), vocabulary.SPACE)
COLOURS = ("red", "green", "blue", "purple", "yellow", "grey")
TYPES = {"key": 5, "ball": 6, "box": 7}
BRIEF = {"n_steps": 16, "batch_size": 16, "n_epochs": 1, "max_episode_steps": 8}


def missions(*texts):
    return MISSION.encode(torch.from_numpy(np.stack([vocabulary.encode(t) for t in texts])))[None]


def train(env, **settings):
    return cavvy.train(
        "ppo", env, steps=16, seeds=1, settings=BRIEF | settings, workers=1, quiet=True
    )


def test_a_text_is_encoded_as_binary_digits_and_never_normalised():
    go_to = [1, 0, 1, 1, 0, 0, 0, 1, 1, 1, 0, 0]  # 13 and 14.
    assert missions("go to")[0, 0].tolist() == go_to + [0] * 420
    assert not MISSION.is_measurement


def test_a_grid_is_one_hot_for_each_number_of_a_cell():
    counts, starts = (np.broadcast_to(own, (2, 5, 2)) for own in ([3, 2], [-1, 0]))
    space = spaces.MultiDiscrete(counts, start=starts, seed=0)
    raw = space.sample()
    expected = np.concatenate([np.eye(3)[raw[..., 0] + 1], np.eye(2)[raw[..., 1]]], axis=-1)
    encoded = Leaf((), space).encode(torch.from_numpy(raw))
    assert encoded.tolist() == expected.transpose(2, 0, 1).tolist()


@pytest.mark.parametrize("memory", [0, 8])
def test_the_network_keeps_the_contract(memory):
    settings = {"memory": memory, "channels": 4, "hidden": [8]}
    check_network("babyai", settings, env="babyai:GoToObjS4", steps=24)


def test_a_mission_reads_the_same_in_any_batch_and_its_order_matters():
    encoder = MissionEncoder(Members([0]), 16)
    texts = ["put the red ball next to the blue key", "put the blue ball next to the red key"]
    texts += ["go to a box", texts[0], ""]
    together = encoder(missions(*texts))
    alone = torch.cat([encoder(missions(text)) for text in texts], dim=1)
    exported = torch.export.export(encoder, (missions(*["open"] * 5),)).module()
    torch.testing.assert_close(together, alone)
    torch.testing.assert_close(together, exported(missions(*texts)))
    assert (together[0, 0] - together[0, 1]).abs().max() > 0.1


def test_colour_and_type_words_are_grounded():
    """Which of three cells holds the thing named? One has only its colour, one only its type."""
    things = list(itertools.product(range(6), TYPES))
    texts, grids, answers = [], [], []
    for (colour, kind), (other_colour, other_kind) in itertools.product(things, things):
        if colour != other_colour and kind != other_kind:
            cells = [(kind, colour), (other_kind, colour), (kind, other_colour)]
            for place in range(3):
                grids.append(np.roll([[TYPES[k], c, 0] for k, c in cells], place, axis=0)[None])
                texts.append(f"go to the {COLOURS[colour]} {kind}")
                answers.append(place)
    image = Leaf((), spaces.MultiDiscrete(np.broadcast_to([11, 6, 4], (1, 3, 3))))
    grid, mission = image.encode(torch.tensor(np.array(grids)))[None], missions(*texts)
    members, answer = Members([0]), torch.tensor(answers)
    encoder, cells = MissionEncoder(members, 64), ModulatedCells(members, (21, 1, 3), 32, 1)
    optimizer = torch.optim.Adam([*encoder.parameters(), *cells.parameters()], 3e-3)
    unseen = torch.arange(len(answers)) % 7 == 0
    for _ in range(100):
        logits = cells(grid, encoder(mission)).view(len(answers), 3, -1).sum(-1)
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(logits[~unseen], answer[~unseen]).backward()
        optimizer.step()
    assert (logits.argmax(-1) == answer)[unseen].float().mean() > 0.95


@pytest.mark.parametrize("network", ["babyai", "mlp"])
def test_a_level_trains_with_stacked_frames_and_a_normaliser(network):
    result = train("babyai:GoToObjS4", network=network, frame_stack=2, normalize_observations=True)
    assert result.status == "completed"
    assert result.members[0].steps == 16


@pytest.mark.parametrize("env", ["CartPole-v1", "minigrid:BabyAI-GoToObj-v0"])
def test_other_observations_are_refused(env):
    with pytest.raises(InputError, match="'mission' of tokens, as babyai:LEVEL gives"):
        train(env, network="babyai")
