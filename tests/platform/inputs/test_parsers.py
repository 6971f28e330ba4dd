"""Properties of the small languages that people type: references, ranges and `--set`."""

import contextlib
import json
import math
import sys
import unicodedata

import numpy as np
import pytest
import yaml
from hypothesis import example, given, settings, strategies as st

from cavvy import InputError
from cavvy.contracts import Range
from cavvy.feedback import Target
from cavvy.inputs import read_value
from cavvy.jobs import Spec
from cavvy.references.objects import display_name, file_of, name_object
from cavvy.references.parsing import Reference
from cavvy.specs.jobs import EvaluateSpec
from cavvy_flows.assignments import read_assignments

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)


def soup(words):
    """Texts made of a language's own words, which get much further than random ones."""
    pieces = st.sampled_from([*words.split(), " ", "\0", "\n", "\udc80", "é", "\u0663", "9" * 30])
    return st.lists(pieces, max_size=8).map("".join) | st.text(max_size=10)


@contextlib.contextmanager
def value_or(refusal):
    """Nothing else may be raised, and nothing that the text names may be imported."""
    with contextlib.suppress(refusal):
        yield
    assert "this" not in sys.modules


names = st.text(st.characters(categories="LNPS", exclude_characters="/@:"), min_size=1, max_size=8)
members = st.none() | st.just("best") | st.integers(0, 9999)
moments = st.sampled_from(["last", "best", "mixture"]) | st.integers(0, 10**12)


@seeded
@given(names, members, moments, st.sampled_from([str.lower, str.upper]), st.booleans())
def test_a_run_reference_gives_back_its_parts(name, member, when, case, grouped):
    step = f"{when:_}" if grouped and isinstance(when, int) else str(when)
    ending = ("" if member is None else f"/{member}") + f"@{step}"
    text = case("run:") + unicodedata.normalize("NFD", name) + case(ending)
    stored = Spec.parse({"name": name}).name
    found = Reference.parse(text).require_policy()
    assert (found.prefix, found.name, found.member, found.when) == ("run", stored, member, when)


@settings(seeded, max_examples=200)
@given(soup("run: RUN: stage: dataset: / @ : best 0 1_ _ a ~ ~absent .py this: pettingzoo: .."))
@example("run:a@" + "1" * 5000)
@example("~absent/a.py:A")
@example("a" * 300 + ".py")
def test_any_reference_gives_a_value_or_an_input_error(text):
    for parse in (Reference.parse, Target.parse, name_object, display_name, file_of):
        with value_or(InputError):
            parse(text)
    with value_or(InputError):
        EvaluateSpec.parse({"policy": text, "env": text, "name": text})


@seeded
@given(st.from_regex(r"[a-z é]{1,5}(\.py)?/[a-z]{1,5}\.py(:[A-Z]\w{0,3}(\.py)?)?", fullmatch=True))
def test_naming_a_file_twice_changes_nothing(text):
    once = name_object(text)
    assert once.endswith(f"/{text}") and name_object(once) == once


@seeded
@given(names, st.lists(st.integers(0, 10**6), max_size=3, unique=True).map(sorted))
def test_a_target_is_read_back_from_its_text(dataset, numbers):
    target = Target(unicodedata.normalize("NFC", dataset), *numbers)
    assert Target.parse(str(target)) == target


def ends(numbers):
    return st.lists(numbers, min_size=2, max_size=2, unique=True).map(sorted)


ranges = st.one_of(
    st.tuples(st.just("uniform"), ends(st.floats(-1e300, 1e300))),
    st.tuples(st.just("log"), ends(st.floats(1e-300, 1e300))),
    st.tuples(st.just("discount"), ends(st.floats(0, 1, exclude_max=True))),
    st.tuples(st.just("int"), ends(st.integers(-(10**15), 10**15))),
)


@seeded
@given(ranges, st.sampled_from([0.8, 1.2]))
def test_a_range_keeps_its_ends_and_stays_between_them(given, factor):
    kind, (low, high) = given
    own = Range.parse(f"{kind.upper()}: {low!r} : {high!r}")
    assert (own.kind, own.low, own.high) == (kind, low, high)
    drawn = own.sample(np.random.default_rng(0))
    for value in (drawn, own.scale(drawn, factor), own.at(own.position(high))):
        assert low <= value <= high and type(value) is type(low)


@seeded
@given(st.lists(st.integers() | st.booleans() | st.lists(st.integers(), max_size=2), min_size=1))
def test_choices_are_read_as_json_reads_them(choices):
    assert list(Range.parse("choice:" + json.dumps(choices)[1:-1]).choices) == choices


@settings(seeded, max_examples=200)
@given(soup("log: int: uniform: discount: choice: : , [ ] { - . 0 1 e308 e30 nan inf &a *a !!"))
@example("int:0:1e30")
@example("uniform:-1e308:1e308")
@example("choice:" + "[" * 500)
@example("choice:!!python/name:this.s ''")
def test_any_text_is_a_range_that_can_be_drawn_from_or_is_refused(text):
    own = None
    with value_or(ValueError):
        own = Range.parse(text)
    assert own is None or own.sample(np.random.default_rng(0)) in own


values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(st.characters(categories="LNPS", include_characters=" \n"), max_size=6),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=3),
    max_leaves=6,
)


@seeded
@given(values)
def test_set_reads_what_json_and_pyyaml_write(value):
    assert read_assignments("--set", [f"a.b={json.dumps(value, ensure_ascii=False)}"]) == {
        "a.b": value
    }
    written = yaml.safe_dump([value], default_flow_style=True, default_style='"', width=math.inf)
    assert read_value(written) == [value]


@seeded
@given(
    st.from_regex(r"[-+]?[0-9]{1,3}(_[0-9]{3})?(\.[0-9]{0,3})?([eE][-+]?[0-9])?", fullmatch=True)
)
def test_set_reads_a_number_as_python_does(text):
    assert read_value(text) == float(text)


@settings(seeded, max_examples=200)
@given(soup("""[ ] { } , : ? " ' \\ \\U \\ud800 &a *a <<: !!int !!binary ! % - . _ 0x e ~ # | ="""))
@example("...")
@example("0x" + "f" * 5000)
@example('"\\U99999999"')
@example('"\\ud800"')
@example("[!!python/module:this '']")
def test_any_assignment_gives_plain_data_or_an_input_error(text):
    with value_or(InputError):
        value = read_assignments("--set", [f"key={text}"])["key"]
        assert value is not None or text.strip().lower() in ("~", "null")
        if value != text.strip():
            json.dumps(value, ensure_ascii=False).encode()


@pytest.mark.parametrize("text", ["run:a/x", "run:a@1/2", "run:", "run:a/\u0663", "run:a@1:2"])
def test_a_malformed_run_reference_is_shown_the_form(text):
    with pytest.raises(InputError, match="should look like run:NAME"):
        Reference.parse(text).require_policy()
