"""The Zoo's files hold Python, which is read as data and never run."""

import collections
import contextlib
import math
import sys

import pytest
import yaml
from hypothesis import given, settings, strategies as st
from torch import nn

from cavvy import InputError
from cavvy.references.objects import Imports
from cavvy_plugins.connectors.zoo.files.documents import Instance, read_yaml
from cavvy_plugins.connectors.zoo.files.expressions import Name, evaluate
from cavvy_plugins.connectors.zoo.settings.presets import read_preset
from cavvy_plugins.connectors.zoo.wrappers import translate_wrappers

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)
literals = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**62), 2**62)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(max_size=8)
    | st.sampled_from([Name("nn.ReLU"), Name("th.optim.Adam"), Name("NatureCNN")]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.lists(inner, max_size=3).map(tuple)
        | st.dictionaries(st.text(max_size=4), inner, max_size=3)
    ),
    max_leaves=10,
)
sums = st.recursive(
    st.integers(-99, 99).map(str) | st.floats(-99, 99).map(repr),
    lambda inner: st.tuples(inner, st.sampled_from(["+", "-", "*", "/", "//"]), inner).map(
        lambda parts: "({} {} {})".format(*parts)
    ),
    max_leaves=6,
)
TOKENS = "dict( int( ( ) [ ] { } , : = * ** - + . x nn 9 1e308 0 'a' lambda for in if None \\ \0"
TOKENS += " float( // 1j 64 -0.5 'nan' b'a' \udc80 __import__('this') this.s"


@seeded
@given(literals)
def test_a_value_is_read_back_from_its_repr(value):
    assert evaluate(repr(value)) == value


@seeded
@given(sums)
def test_arithmetic_agrees_with_python(text):
    try:
        expected = eval(text)
    except ZeroDivisionError:
        with pytest.raises(InputError, match="has no value"):
            evaluate(text)
    else:
        found = evaluate(text)
        assert math.isnan(found) if math.isnan(expected) else found == expected


@settings(seeded, max_examples=400)
@given(st.lists(st.sampled_from(TOKENS.split()), max_size=9).map(" ".join) | st.text(max_size=12))
def test_any_text_gives_plain_data_or_an_input_error(text):
    def is_plain(value):
        if isinstance(value, dict | list | tuple):
            return all(map(is_plain, value.items() if isinstance(value, dict) else value))
        return isinstance(value, Name | str | int | float | None)

    with contextlib.suppress(InputError):
        assert is_plain(evaluate(text))
    assert "this" not in sys.modules


def test_an_expression_as_the_zoo_writes_them():
    text = " dict(net_arch=dict(pi=[64] * 2,\n vf=[2**8]), activation_fn=nn.ReLU, log_std_init=-2)"
    assert evaluate(text) == {
        "net_arch": {"pi": [64, 64], "vf": [256]},
        "activation_fn": Name("nn.ReLU"),
        "log_std_init": -2,
    }


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("9**9**9**9", "has no value"),
        ("(2**62)**64", "too large"),
        ("[[[0] * 999] * 999] * 999", "more than 10,000 values"),
        ("'a' * 999", "not arithmetic"),
        ("[" * 50 + "]" * 50, "nested"),
        ("-" * 9000 + "1", "nested"),
        ("[" + "1," * 6000 + "]", "longer than"),
        ("dict(a=1, **other)", "key"),
        ("{'a': 1, 'a': 2}", "twice"),
        ("[n for n in range(3)]", "is code"),
        ("().__class__", "is code"),
        ("f'{x}'", "is code"),
    ],
    ids=lambda text: text[:20],
)
def test_expressions_that_are_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        evaluate(text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_yaml_from_any_editor(tmp_path, encoding):
    text = "a: &base\n  n: !!float 1e5\n  rate: 3e-4\n  on: yes\nb: # é\n  <<: *base\n  n: 1_000\n"
    (path := tmp_path / "own.yml").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    shared = {"rate": 0.0003, "on": True}
    assert read_yaml(path) == {"a": {"n": 1e5} | shared, "b": {"n": 1000} | shared}


def test_python_tags_become_inert_values(tmp_path):
    saved = collections.OrderedDict(freq=(1, "step"), fn=nn.ReLU, made=collections.Counter(a=1))
    (path := tmp_path / "config.yml").write_text(yaml.dump(saved))
    assert read_yaml(path) == {
        "freq": (1, "step"),
        "fn": Name("torch.nn.modules.activation.ReLU"),
        "made": Instance(Name("collections.Counter"), [{"a": 1}]),
    }


LAUGHS = "a0: &a0 [0]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a: &a {x: 1}\nb:\n  <<: *a\n  y: 1\n  y: 2\n", "line 5: 'y' was already given on line 4"),
        (LAUGHS, "more than 50,000 values"),
        ("a: &a [*a]", "contains itself"),
        ("[" * 600, "deep"),
        ("a: !!float many", "line 1: 'many' is not a valid float"),
        ("a: !custom 1", "line 1"),
        ("a:\n\tb: 1", "line 2"),
        ("a: 1\n---\nb: 2", "single document"),
        ("a: \x07", "not valid YAML"),
        ("#" * (2**20 + 1), "over 1 MiB"),
    ],
    ids=lambda text: repr(text[:12]),
)
def test_yaml_that_is_refused(tmp_path, text, cause):
    (path := tmp_path / "own.yml").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_yaml(path)


def test_old_wrapper_names_become_todays():
    entries = [
        "utils.wrappers.TimeFeatureWrapper",
        {"gym.wrappers.resize_observation.ResizeObservation": {"shape": 64}},
        {"gym.wrappers.gray_scale_observation.GrayScaleObservation": {"keep_dim": True}},
        "stable_baselines3.common.monitor.Monitor",
        "gym_minigrid.wrappers.FlatObsWrapper",
    ]
    assert translate_wrappers(entries, Imports(), "config.yml") == [
        {"sb3_contrib.common.wrappers:TimeFeatureWrapper": {}},
        {"gymnasium.wrappers:ResizeObservation": {"shape": (64, 64)}},
        {"gymnasium.wrappers:GrayscaleObservation": {"keep_dim": True}},
        {"minigrid.wrappers:FlatObsWrapper": {}},
    ]


def test_another_wrapper_needs_the_users_leave():
    with pytest.raises(InputError, match=r"--allow-import utils\.wrappers"):
        translate_wrappers("utils.wrappers.Mine", Imports(), "config.yml")
    allowed = translate_wrappers("utils.wrappers.Mine", Imports(["utils"]), "config.yml")
    assert allowed == [{"cavvy.contracts:RewardTap": {}}, {"utils.wrappers:Mine": {}}]


@pytest.mark.parametrize(
    "line",
    [
        "policy_kwargs: \"__import__('trap')\"",
        "normalize: \"dict(norm_obs=open('sprung', 'w'))\"",
        "replay_buffer_kwargs: \"dict(a=exec('import trap'))\"",
        "replay_buffer_class: \"__import__('trap')\"",
        "gamma: !!python/object/apply:builtins.open [sprung, w]",
        "policy: !!python/name:trap.Policy",
        "policy: trap.Policy",
        "policy_kwargs: dict(features_extractor_class=trap.Net)",
        "network: trap.py:Net",
        "callback: trap.Callback",
        "vec_env_wrapper: trap.Wrapper",
        "env_wrapper: trap.Wrapper",
        "env_wrapper: trap.py:Wrapper",
        "env_wrapper: gymnasium.wrappers.RecordVideo",
        "env_wrapper: [gym.wrappers.TimeLimit: {max_episode_steps: {'python:object': 'trap:x'}}]",
        "env_kwargs: {g: [{'python:object': 'trap.py:x'}]}",
        "env_kwargs: {g: !!python/module:trap ''}",
    ],
)
def test_a_hostile_preset_runs_nothing(tmp_path, monkeypatch, line):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "trap.py").write_text("open('sprung', 'w').close()")
    (tmp_path / "own.yml").write_text(f"Pendulum-v1:\n  {line}\n")
    with pytest.raises(InputError, match=f"\n  {line.partition(':')[0]}"):
        read_preset("own.yml", "sac", "Pendulum-v1", Imports())
    assert not (tmp_path / "sprung").exists()
