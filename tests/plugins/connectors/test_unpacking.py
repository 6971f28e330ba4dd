"""A small file cannot unpack past the limit, nor make Cavvy read another file."""

import io
import zipfile

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import cavvy
from cavvy import InputError
from cavvy.inputs import Archive, memory
from cavvy_plugins.connectors.arrow_files import read_arrow, read_parquet
from cavvy_plugins.connectors.minari.hdf5 import read_group
from cavvy_plugins.connectors.zoo.files.saved import _read_tensors

LIMIT = 10**6


@pytest.fixture(autouse=True)
def limit(monkeypatch):
    monkeypatch.setattr(memory, "memory_limit", lambda: LIMIT)


def too_large():
    return pytest.raises(InputError, match="would unpack to")


@pytest.mark.parametrize("prefix", ["", "imitation:", "blender:"])
def test_an_npz(prefix, tmp_path):
    np.savez_compressed(tmp_path / "a.npz", obs=np.zeros(LIMIT))
    with too_large():
        cavvy.dataset(f"{prefix}{tmp_path}/a.npz")


def test_a_folder_of_npz_files_counts_as_one(tmp_path):
    for number in range(2):
        np.savez_compressed(tmp_path / f"benchmark_{number}.npz", obs=np.zeros(LIMIT // 10))
    with too_large():
        cavvy.dataset(f"blender:{tmp_path}")


def test_a_torch_file_inside_a_zip(tmp_path):
    saved, packed = io.BytesIO(), io.BytesIO()
    torch.save({"weight": torch.zeros(LIMIT)}, saved)
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, old.read(name))
    with zipfile.ZipFile(tmp_path / "model.zip", "w") as outer:
        outer.writestr("policy.pth", packed.getvalue())
    archive = Archive(tmp_path / "model.zip", "a zip")
    with too_large():
        _read_tensors(archive)


def write_arrow(path, column, writer=pa.ipc.new_stream, compression=None):
    table, options = pa.table({"a": column}), pa.ipc.IpcWriteOptions(compression=compression)
    with writer(path, table.schema, options=options) as file:
        file.write_table(table)
    return [path]


@pytest.mark.parametrize("writer", [pa.ipc.new_stream, pa.ipc.new_file])
@pytest.mark.parametrize("compression", ["zstd", "lz4"])
def test_compressed_arrow_is_read_up_to_the_limit(writer, compression, tmp_path):
    under = write_arrow(tmp_path / "under", np.ones(LIMIT // 9), writer, compression)
    assert read_arrow(under, "it")["a"].to_numpy().sum() == LIMIT // 9
    with too_large():
        read_arrow(write_arrow(tmp_path / "over", np.ones(LIMIT // 7), writer, compression), "it")


def test_arrow_with_a_long_dictionary_or_no_buffers(tmp_path):
    for column in (pa.array(["x" * 2 * LIMIT]).dictionary_encode(), pa.nulls(LIMIT)):
        with too_large():
            read_arrow(write_arrow(tmp_path / str(len(column)), column, compression="zstd"), "it")


@pytest.mark.parametrize("column", [np.zeros(LIMIT // 7), ["x" * 1000] * 2000], ids=["n", "text"])
def test_parquet(column, tmp_path):
    pq.write_table(pa.table({"a": column}), tmp_path / "a.parquet")
    assert (tmp_path / "a.parquet").stat().st_size < LIMIT // 100
    with too_large():
        read_parquet([tmp_path / "a.parquet"], "it")


@pytest.mark.parametrize(
    "dataset",
    [
        {"shape": (10**12,), "dtype": "f4", "chunks": (10,)},
        {"data": [1.0], "chunks": (LIMIT,), "maxshape": (None,), "compression": "gzip"},
        {"data": ["x" * 1000] + [""] * 1000},
    ],
    ids=["sparse", "chunk", "padded"],
)
def test_hdf5(dataset, tmp_path):
    with h5py.File(tmp_path / "a.hdf5", "w") as file:
        file.create_dataset("episode_0/rewards", **dataset)
    with too_large():
        read_group(tmp_path / "a.hdf5", "episode_0")


@pytest.mark.parametrize("way", ["link", "episode", "soft", "storage", "virtual"])
def test_hdf5_never_reads_another_file(way, tmp_path):
    other = str(tmp_path / "other.hdf5")
    with h5py.File(other, "w") as file:
        file["group/private"] = np.arange(4, dtype="u1")
    with h5py.File(tmp_path / "a.hdf5", "w") as file:
        file["elsewhere"] = h5py.ExternalLink(other, "/group")
        if way == "link":
            file["episode_0/rewards"] = h5py.ExternalLink(other, "/group/private")
        elif way == "episode":
            file["episode_0"] = h5py.ExternalLink(other, "/group")
        elif way == "soft":
            file["episode_0/rewards"] = h5py.SoftLink("/elsewhere/private")
        elif way == "storage":
            file.create_dataset("episode_0/rewards", (4,), "u1", external=[(other, 0, 4)])
        else:
            layout = h5py.VirtualLayout((4,), "u1")
            layout[:] = h5py.VirtualSource(other, "/group/private", (4,))
            file.create_group("episode_0").create_virtual_dataset("rewards", layout)
    with pytest.raises(InputError, match=r"'/episode_0.* is (a link|stored in another file)"):
        read_group(tmp_path / "a.hdf5", "episode_0")
