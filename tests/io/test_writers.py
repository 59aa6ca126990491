"""The permissions of a file and of its temporary file."""

import os
import stat
from pathlib import Path

import pytest

from psyke_ext.io.writers import write_atomically


@pytest.fixture(autouse=True)
def _default_umask():
    previous_umask = os.umask(0o022)
    yield
    os.umask(previous_umask)


def get_mode(path: Path) -> int:
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o664])
def test_the_temporary_file_is_private_and_the_target_keeps_its_mode(tmp_path, mode):
    target = tmp_path / "predictions.csv"
    target.write_text("old")
    target.chmod(mode)
    os.utime(target, (0, 0))
    temporary_modes = []

    def generate_content():
        temporary_modes.extend(get_mode(path) for path in tmp_path.iterdir() if path != target)
        yield "new"

    write_atomically(target, generate_content())
    assert temporary_modes == [0o600]
    assert (get_mode(target), target.read_text()) == (mode, "new")
    assert target.stat().st_mtime > 0


def test_a_new_file_follows_the_umask(tmp_path):
    write_atomically(tmp_path / "rules.json", "{}")
    assert get_mode(tmp_path / "rules.json") == 0o644


def test_no_other_group_gains_access(tmp_path, monkeypatch):
    target = tmp_path / "rules.json"
    target.write_text("old")
    target.chmod(0o640)
    other_group_ids = [1] if os.geteuid() == 0 else [group for group in os.getgroups() if group != os.getegid()]
    if not other_group_ids:
        pytest.skip("the user belongs to one group only")
    os.chown(target, -1, other_group_ids[0])
    write_atomically(target, "new")
    assert (target.stat().st_gid, get_mode(target)) == (other_group_ids[0], 0o640)

    def deny_chown(*arguments):
        raise PermissionError

    monkeypatch.setattr(os, "chown", deny_chown)
    write_atomically(target, "newer")
    assert get_mode(target) == 0o600
