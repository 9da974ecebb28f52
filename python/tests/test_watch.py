"""A folder that follows a measurement."""

from contextlib import suppress

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import clfleet

JOB = {"inputs": {"frame": "int[2]"}, "outputs": ["frame", "total = sum(frame)"]}
FRAMES = np.arange(1, 13, dtype="i4").reshape(6, 2)


@pytest.fixture(autouse=True)
def lab(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Enough(Exception):
    pass


def follow(fleet, append, counts):
    """Appends frames up to each count in turn, and returns how many jobs each update ran."""
    ran, left = [], list(counts)

    def on_update(status):
        assert_array_equal(np.load("out/frame.npy"), FRAMES[: status.jobs])
        assert_array_equal(np.load("out/total.npy"), FRAMES[: status.jobs].sum(0))
        if status.done > status.kept:
            ran.append(status.done - status.kept)
        if status.jobs == left[0]:
            left.pop(0)
            if not left:
                raise Enough
            append(status.jobs, left[0])

    append(0, left[0])
    with suppress(Enough):
        fleet.load(JOB).watch("out", each={"frame": "scan.h5:/data"}, on_update=on_update, exit_when_idle=60)
    return ran


@pytest.mark.parametrize("room", [0, 8])
def test_a_dataset_with_a_writer_gives_its_new_frames(fleet, room):
    with h5py.File("scan.h5", "w", libver=("v110", "v110")) as file:
        data = file.create_dataset("data", (room, 2), "i4", maxshape=(None, 2), chunks=(2, 2), compression="gzip")
        file.swmr_mode = True

        def append(first, end):
            data.resize(max(end, room), 0)
            data[first:end] = FRAMES[first:end]
            data.flush()

        assert follow(fleet, append, [1, 4, 5]) == [1, 3, 1]
        data.resize(5, 0)
    program = fleet.load(JOB)
    assert program.watch("out", each={"frame": "scan.h5:/data"}, exit_when_idle=0.01).kept == 5
    assert program.update("out", each={"frame": "scan.h5:/data"}).kept == 5


def test_an_earlier_frame_that_changed_is_found_when_the_writer_closes(fleet):
    want = FRAMES[:4].copy()
    want[1] = 100

    def on_update(status):
        if status.jobs == 4:
            raise Enough
        data.resize(4, 0)
        data[:] = want
        file.close()

    with h5py.File("scan.h5", "w", libver=("v110", "v110")) as file, suppress(Enough):
        data = file.create_dataset("data", data=FRAMES[:3], maxshape=(None, 2))
        file.swmr_mode = True
        fleet.load(JOB).watch("out", each={"frame": "scan.h5:/data"}, on_update=on_update, exit_when_idle=60)
    assert_array_equal(np.load("out/frame.npy"), want)


def append_and_close(first, end):
    with h5py.File("scan.h5", "a") as file:
        data = file.get("data") or file.create_dataset("data", (0, 2), "i4", maxshape=(None, 2))
        data.resize(end, 0)
        data[first:] = FRAMES[first:end]


def test_a_dataset_that_is_closed_between_frames_gives_its_new_ones(fleet):
    assert follow(fleet, append_and_close, [2, 3, 6]) == [2, 1, 3]


def test_an_earlier_frame_that_changed_is_found_at_the_end(fleet):
    def on_update(status):
        if status.jobs == 3:
            append_and_close(3, 4)
            with h5py.File("scan.h5", "a") as file:
                file["data"][1] = 100

    append_and_close(0, 3)
    fleet.load(JOB).watch("out", each={"frame": "scan.h5:/data"}, on_update=on_update, exit_when_idle=0.01)
    with h5py.File("scan.h5") as file:
        assert_array_equal(np.load("out/frame.npy"), file["data"])


def test_an_idle_watch_raises_what_an_update_would(fleet):
    with pytest.raises(clfleet.InvalidError, match="matches no files"):
        fleet.load(JOB).watch("out", each={"frame": "*.npy"}, exit_when_idle=0.01)
    with pytest.raises(ValueError, match="above zero"):
        fleet.load(JOB).watch("out", each={"frame": "*.npy"}, exit_when_idle=0)
