import os
import signal
import sys
import time
from functools import partial
from types import SimpleNamespace

import pytest

from telha_workers.isolation import isolated
from workers_common import LeaseLostError, PermanentError

JOB = SimpleNamespace(check=lambda: None)


def run(produce, seconds=60, job=JOB):
    return list(isolated(job, produce, seconds, TimeoutError("too slow")))


def test_a_child_that_hangs_or_is_no_longer_wanted_is_ended():
    def lose():
        raise LeaseLostError

    assert run(partial(range, 3)) == [0, 1, 2]
    with pytest.raises(TimeoutError, match="too slow"):
        run(partial(time.sleep, 600), seconds=0.1)
    with pytest.raises(LeaseLostError):
        run(partial(time.sleep, 600), job=SimpleNamespace(check=lose))


def test_a_crash_is_blamed_on_the_file_but_a_kill_is_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(PermanentError, match="crashed"):
        run(os.abort)
    with pytest.raises(ChildProcessError):
        run(partial(signal.raise_signal, signal.SIGTERM))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux bounds a process's memory")
def test_memory_is_bounded():
    with pytest.raises(PermanentError, match="GiB"):
        run(partial(bytes, 3 << 30))
