import multiprocessing
import os
import pickle
import shutil
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

import clfleet
from conftest import JOBS, identity, python


def scaled(program, a):
    y = program(a=a)["y"] + program.future(a=a).result()["y"]
    return y.tolist(), os.getpid(), program._connection._child.pid, program._loaded.id


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_each_process_connects_and_loads_once(fleet, start):
    program = fleet.load(JOBS / "scale.yaml", x=np.float32([1, 2]))
    with ProcessPoolExecutor(2, multiprocessing.get_context(start)) as pool:
        results = list(pool.map(scaled, [program] * 8, range(8)))
    assert [y for y, *_ in results] == [[2 * a, 4 * a] for a in range(8)]
    assert len({tuple(rest) for _, *rest in results}) == len({pid for _, pid, *_ in results})
    assert fleet._connection._child.pid not in {child for _, _, child, _ in results}


def test_a_pickle_has_the_files_as_they_were_and_the_options(tmp_path):
    shutil.copytree(JOBS, tmp_path / "jobs")
    np.save(tmp_path / "jobs/x.npy", np.float32([1, 2]))
    with clfleet.connect() as fleet:
        program = fleet.load(tmp_path / "jobs/scale.yaml", x=tmp_path / "jobs/x.npy", a=3).options(priority="low")
        assert program.update(tmp_path / "out").kept == 0
        shutil.rmtree(tmp_path / "jobs")
        pickled = pickle.dumps(program)
        unpickled = fleet.load(identity("int[1]"))
    with pytest.raises(clfleet.ClosedError):
        program()
    with pytest.raises(clfleet.ClosedError):
        pickle.dumps(unpickled)
    again = pickle.loads(pickled)
    assert again()["y"].tolist() == [3, 6]
    assert again.submit().status().priority == "low"
    assert again.update(tmp_path / "out").kept == 1
    again._loaded.session.close()


def test_a_forked_process_can_use_a_program_that_was_never_pickled():
    code = """
        import multiprocessing
        def call(a):
            return faulty(a=a)["y"].item()
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(*pool.map(call, range(4)), call(7))
    """
    with python(code) as program:
        assert program.stdout.read().split() == ["0", "1", "2", "3", "7"]
