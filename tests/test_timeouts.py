import subprocess
import sys

import psutil
import pytest

from psyke_ext.timeouts import Deadline, start_process


def test_deadline_without_timeout_never_passes():
    deadline = Deadline(None).allot_fraction(0.5)
    assert (deadline.has_passed, deadline.timeout) == (False, None)


def test_deadline_allots_a_fraction_of_the_remaining_time():
    assert Deadline(0).has_passed
    assert 0 < Deadline(1000).allot_fraction(0.25).timeout <= 250


def test_timeout_kills_the_child_and_its_descendants():
    script = "import subprocess; child = subprocess.Popen(['sleep', '600']); print(child.pid, flush=True); child.wait()"
    with start_process([sys.executable, "-c", script], stdout=subprocess.PIPE) as process:
        grandchild = psutil.Process(int(process.stdout.readline()))
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(Deadline(0).timeout)
    assert process.returncode < 0
    _, alive = psutil.wait_procs([grandchild], timeout=5)
    assert all(survivor.status() == psutil.STATUS_ZOMBIE for survivor in alive)
