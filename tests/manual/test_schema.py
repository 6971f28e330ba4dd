"""The JSON Schema agrees with the reader, under the YAML rules that editors follow."""

import re

import pytest
from jsonschema import Draft7Validator
from ruamel.yaml import YAML

from cavvy import InputError
from cavvy.experiments.schema import experiment_schema
from cavvy.registry.catalog import Catalog
from cavvy.registry.choices import resolve
from cavvy_flows import read_experiment
from tests.manual.pages import PAGES, ROOT, blocks, name_of

FILES = [*sorted(ROOT.glob("examples/*.yaml")), *ROOT.glob("flows/**/starter.yaml")]
WRITTEN = {name_of(file): file.read_text() for file in FILES} | {
    block.place: block.text
    for page in PAGES
    for block in blocks(page)
    if block.language == "yaml" and "stages:" in block.text.lower()
}
IDEAS = ROOT / "examples/ideas.py"
REINFORCE = ROOT / "examples/plugin/cavvy_example/reinforce.py"
ACCEPTED = [
    "stages: {a: {job: train, agent: ppo, steps: 1e6, seeds: '8', name: 2024, tags: one}}",
    "stages: {a: {job: Train, agent: PPO, steps: 100_000, settings: {learning_rate: lin_1e-3}}}",
    "stages: {a: {job: train, agent: ppo, wrappers: [RecordEpisodeStatistics]}}",
    "stages: {a: {job: train, agent: ppo, wrappers: {TimeLimit: {max_episode_steps: 9}}}}",
    "stages: {a: {job: train, agent: ppo, settings: {network: {name: gru, memory: 8}}}}",
    "stages: {a: {job: train, agent: ppo, settings: {critic.hidden: [8], target_kl: null}}}",
    "stages: {a: {job: train, agent: dqn, settings: {buffer_size: 1e4, explorer: none}}}",
    "stages: {a: {job: pbt, agent: ppo, settings: {strategy.fraction: 0.5}}}",
    "stages: {a: {job: tune, agent: ppo, search: {network.hidden: [[8], [16]], gamma: [0.9]}}}",
    "stages: {a: {job: imitate, method: bc, expert: random, settings: {patience: 3, gamma: 0.9}}}",
    "stages: {a: {job: imitate, method: gail, expert: random, settings: {method.hidden: [8]}}}",
    "stages: {a: {job: feedback_loop, agent: ppo, settings: {reward.ensemble: 2}}}",
    "stages: {a: {job: feedback_loop, agent: ppo, "
    "settings: {reward.encoder: mlp, reward.encoder.hidden: [8]}}}",
    "stages: {a: {job: imitate, method: gail, expert: random, "
    "settings: {encoder: mlp, encoder.hidden: [8]}}}",
    "agent: ppo\nstages: {a: {job: train, Agent: dqn, eval-every: 0, settings: {Double: true}}}",
    "agent: ppo\nstages: {a: {job: train, agent: dqn, settings: {double: true}}}",
    "stages: {a: {job: train, matrix: {agent: {dqn: {double: true}, ppo: }}}}",
    "shared: &shared {job: train, agent: ppo}\nstages: {a: {<<: *shared, resources: {cpus: 1}}}",
    f"stages: {{a: {{job: train, agent: '{REINFORCE}:Reinforce', settings: {{width: 8}}}}}}",
    f"plugins: {IDEAS}\n"
    "stages: {a: {job: train, agent: ppo, settings: {network: residual, network.width: 8}}}",
]
REFUSED = {
    "stagez": "stagez: 3\nstages: {a: {job: train, agent: ppo}}",
    "trian": "stages: {a: {job: trian, agent: ppo}}",
    "stepz": "stages: {a: {job: train, agent: ppo, stepz: 5}}",
    "trials": "stages: {a: {job: train, agent: ppo, trials: 5}}",
    "many": "stages: {a: {job: train, agent: ppo, steps: many}}",
    "minimum": "stages: {a: {job: train, agent: ppo, seeds: 0}}",
    "gama": "stages: {a: {job: train, agent: ppo, settings: {gama: 0.9}}}",
    "maximum": "stages: {a: {job: train, agent: ppo, settings: {gamma: 1.5}}}",
    "double": "agent: ppo\nstages: {a: {job: train, settings: {double: true}}}",
    "network.hiden": "stages: {a: {job: train, agent: ppo, settings: {network.hiden: [8]}}}",
    "hiden": "stages: {a: {job: train, agent: ppo, settings: {network: {hiden: [8]}}}}",
    "gamm": "stages: {a: {job: tune, agent: ppo, search: {gamm: [0.9]}}}",
    "strategy.share": "stages: {a: {job: pbt, agent: ppo, settings: {strategy.share: 0.5}}}",
    "patiense": "stages: {a: {job: imitate, method: bc, expert: random, settings: {patiense: 3}}}",
    "agents": "stages: {a: {job: train, matrix: {agents: [ppo]}}}",
    "cpu": "stages: {a: {job: train, agent: ppo, resources: {cpu: 1}}}",
    "medain": "stages: {a: {job: tune, agent: ppo, pruner: medain}}",
}


@pytest.fixture(scope="module")
def editor():
    schema = experiment_schema()
    Draft7Validator.check_schema(schema)
    return Draft7Validator(schema)


def problems(editor, text):
    """YAML 1.2's core schema, which editors follow, has no `_` in numbers: they stay text."""
    quoted = re.sub(r"(?<=: )\d+(_\d+)+", r"'\g<0>'", text)
    errors = editor.iter_errors(YAML(typ="safe").load(quoted))
    return [f"{error.json_path}: {error.message}" for error in errors]


def read(text, folder):
    (folder / "file.yaml").write_text(text)
    return read_experiment(folder / "file.yaml")


@pytest.mark.parametrize("place", WRITTEN)
def test_the_examples_and_the_manuals_files_are_accepted(editor, place):
    assert problems(editor, WRITTEN[place]) == []
    assert editor.is_valid(YAML(typ="safe").load(WRITTEN[place]))


@pytest.mark.parametrize("text", ACCEPTED)
def test_what_the_reader_accepts_is_accepted(editor, text, tmp_path):
    assert read(f"env: CartPole-v1\n{text}", tmp_path).stages
    assert problems(editor, f"env: CartPole-v1\n{text}") == []


@pytest.mark.parametrize("slip", REFUSED)
def test_a_slip_is_flagged_by_name(editor, slip, tmp_path):
    text = f"env: CartPole-v1\n{REFUSED[slip]}"
    with pytest.raises(InputError):
        read(text, tmp_path)
    assert slip in " ".join(problems(editor, text))


@pytest.mark.parametrize("agent", ["ppo", "a2c", "dqn", "td3", "sac", "mappo", "mat", "vdn"])
def test_an_agents_resolved_settings_are_accepted(editor, agent):
    stage = {"job": "train", "agent": agent, "settings": resolve(Catalog(), agent, {}).flat()}
    assert [error.message for error in editor.iter_errors({"stages": {"a": stage}})] == []


def test_a_plugins_settings_join_the_schema_with_their_descriptions(cavvy):
    schema = cavvy("schema", "--plugin", f"{REINFORCE}:Reinforce").json
    width = schema["definitions"]["agent-reinforce"]["properties"]["width"]
    assert (width["default"], width["description"]) == (32, "The width of the hidden layer.")
    stage = "stages: {a: {job: train, agent: reinforce, settings: {%s: 8}}}"
    assert problems(Draft7Validator(schema), stage % "width") == []
    assert "widht" in problems(Draft7Validator(schema), stage % "widht")[0]
