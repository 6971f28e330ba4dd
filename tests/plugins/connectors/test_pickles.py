"""Pickles give their data, and never run."""

import collections
import contextlib
import io
import os
import pickle
import sys
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from hypothesis.extra import numpy as arrays

from cavvy import InputError
from cavvy.inputs import memory
from cavvy_plugins.connectors.pickles import StandIn, loads, read_npz

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
dtypes = st.sampled_from(["?", "i1", ">i4", "u8", "f2", "f4", ">f8", "c8", "S3", "U2"])
keys = st.integers() | st.text(max_size=3) | st.tuples(st.integers(), st.booleans())
leaves = st.one_of(
    st.none(),
    keys,
    st.floats(),
    st.binary(max_size=4),
    st.frozensets(keys, max_size=2),
    st.sets(keys, max_size=2),
    st.floats(width=32).map(np.float32),
    arrays.arrays(dtypes, arrays.array_shapes(min_dims=0, min_side=0, max_side=3)).flatmap(
        lambda array: st.sampled_from([array, array.T, np.moveaxis(array[None], 0, -1)])
    ),
)
values = st.recursive(
    leaves,
    lambda inner: (
        st.lists(inner, max_size=3).flatmap(
            lambda some: st.sampled_from([some, tuple(some), np.fromiter(some, object, len(some))])
        )
        | st.dictionaries(keys, inner, max_size=3)
    ),
    max_leaves=6,
)
ARRAY = np.zeros(1).__reduce__()[:2]


class Reduces:
    def __init__(self, *env_config):
        self.env_config = env_config

    def __reduce__(self):
        return self.env_config


def plain(value):
    if isinstance(value, np.ndarray):
        return value.dtype.str[1:], value.shape, plain(value.tolist())
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value), [plain(item) for item in value]
    return repr(value) if isinstance(value, float | complex | np.generic) else value


@seeded
@given(values, st.integers(0, 5))
def test_data_comes_back_as_it_was_saved(value, protocol):
    twice = [value, value]
    assert plain(loads(pickle.dumps(twice, protocol), "it")) == plain(twice)


@seeded
@given(values, st.integers(2, 5), st.data())
def test_a_damaged_pickle_gives_data_or_a_message(value, protocol, data):
    saved = bytearray(pickle.dumps([np.arange(3), value], protocol))
    place = data.draw(st.integers(0, len(saved) - 1))
    with pytest.raises(InputError, match="it is damaged"):
        loads(bytes(saved[:place]), "it")
    saved[place] = data.draw(st.integers(0, 255))
    with contextlib.suppress(InputError):
        repr(loads(bytes(saved), "it"))


OPCODES = [
    *(bytes([code]) for code in b"()]}NRbatleusd012o\x81\x85\x86\x87\x88\x8f\x90\x91\x92\x93\x94Q"),
    *(b"K\x01", b"h\x00", b"q\x00", b"C\x01a", b"Vf8\n", b"V<\n", b"Vthis\n", b"ithis\ns\n"),
    *(b"cthis\ns\n", b"cnumpy\ndtype\n", b"cbuiltins\nset\n", b"ccollections\nOrderedDict\n"),
    *(b"cnumpy.core.multiarray\n_reconstruct\n", b"cnumpy.core.multiarray\nscalar\n"),
]


@settings(seeded, max_examples=400)
@given(st.lists(st.sampled_from(OPCODES), max_size=12))
def test_any_program_gives_data_or_a_message_and_imports_nothing(opcodes):
    filled = b"N]q\x00})(cthis\ns\n)"  # So that most opcodes find something to work on.
    with contextlib.suppress(InputError):
        repr(loads(filled + b"".join(opcodes) + b".", "it"))
    assert "this" not in sys.modules


def test_numpy_1_spellings_and_odd_layouts_are_read():
    cube = np.arange(24.0).reshape(2, 3, 4).transpose(1, 0, 2)
    old = pickle.dumps([cube, np.int16(7)], 2).replace(b"numpy._core", b"numpy.core")
    assert plain(loads(old, "it")) == plain([cube, np.int16(7)])
    assert plain(loads(pickle.dumps(cube, 5), "it")) == plain(cube)
    ordered = collections.OrderedDict(a=collections.deque([1, 2], 5))
    assert loads(pickle.dumps(ordered), "it") == {"a": [1, 2]}


def test_a_call_becomes_a_stand_in(tmp_path):
    made = str(tmp_path / "made")
    found = loads(pickle.dumps(Reduces(os.mkdir, (made,), {"size": 3})), "it")
    assert (found.name, found.args, found.state) == ("posix.mkdir", (made,), {"size": 3})
    assert not (tmp_path / "made").exists()


def test_a_forged_dtype_cannot_turn_bytes_into_pointers():
    flagged = Reduces(np.dtype, ("i8", False, True), (3, "<", None, None, None, 800, 1, 63))
    array = loads(pickle.dumps(Reduces(*ARRAY, (1, (1,), flagged, False, bytes(8)))), "it")
    assert array.dtype == np.int64 and not array.dtype.hasobject
    raw = Reduces(np.ndarray, ((1,), np.dtype("O"), b"A" * 8))
    assert isinstance(loads(pickle.dumps(raw), "it"), StandIn)


def doubled(times):
    value = [0]
    for _ in range(times):
        value = [value, value]
    return value


BLOCK = bytes(100_000)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (Reduces(*ARRAY, (1, (1,), np.dtype("O"), False, b"A" * 8)), "does not hold 1 objects"),
        (Reduces(*ARRAY, (1, (9,), np.dtype("O"), False, [1])), "does not hold 9 objects"),
        (Reduces(*ARRAY, (1, (10**12,), np.dtype("f8"), False, b"")), "does not fit its shape"),
        (Reduces(*ARRAY, (1, (10**12, 0), np.dtype("f8"), False, b"")), "expand"),
        ([Reduces(bytearray, (BLOCK,)) for _ in range(100)], "expand"),
        (doubled(60), "expand"),
        (b"]q\x00h\x00a.", "holds itself"),
        (b"})" + b"\x85" * 100_000 + b"Ns.", "nested too deeply"),
        (b"\x96" + (2**40).to_bytes(8, "little") + b".", "only 1 remain"),
    ],
    ids=range(9),
)
def test_forged_arrays_and_bombs_are_refused(value, cause):
    with pytest.raises(InputError, match=cause):
        loads(value if isinstance(value, bytes) else pickle.dumps(value), "it")


def test_an_npz_gives_its_arrays_and_its_pickled_ones(tmp_path):
    infos = np.array([{"lives": np.int64(3)}, {"call": Reduces(print, ("hello",))}])
    np.savez_compressed(tmp_path / "a.npz", obs=np.eye(3).T, infos=infos)
    found = read_npz(tmp_path / "a.npz")
    assert list(found) == ["obs", "infos"] and (found["obs"] == np.eye(3)).all()
    assert found["infos"][0] == {"lives": 3}
    assert found["infos"][1]["call"].name == "builtins.print"


@seeded
@given(st.data())
def test_a_damaged_npz_never_gives_other_numbers(tmp_path_factory, data):
    buffer, path = io.BytesIO(), tmp_path_factory.getbasetemp() / "damaged.npz"
    np.savez_compressed(buffer, obs=np.arange(50))
    saved = bytearray(buffer.getvalue())
    saved[data.draw(st.integers(0, len(saved) - 1))] = data.draw(st.integers(0, 255))
    path.write_bytes(saved)
    with contextlib.suppress(InputError):
        assert all(array.tolist() == list(range(50)) for array in read_npz(path).values())


def test_an_npz_that_lies_about_its_size_or_is_too_large_is_refused(tmp_path, monkeypatch):
    header = io.BytesIO()
    claim = {"descr": "<f8", "fortran_order": False, "shape": (10**12,)}
    np.lib.format.write_array_header_1_0(header, claim)
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("obs.npy", header.getvalue())
    with pytest.raises(InputError, match="holds 0 bytes"):
        read_npz(tmp_path / "a.npz")["obs"]
    np.savez_compressed(tmp_path / "b.npz", obs=np.zeros(10**6))
    monkeypatch.setattr(memory, "memory_limit", lambda: 10**6)
    with pytest.raises(InputError, match="would unpack to"):
        read_npz(tmp_path / "b.npz")
