"""The kernel cache: it serves a read-only install, and never stops or misleads a start."""

import importlib
import sys
import tempfile

import numba
import pytest
from numba.core import config

SOURCE = """
from vitalward.kernel import kernel

@kernel
def scaled(x):
    return {} * x
"""


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Imports a module as a new process would. Gives its kernel's answer, and if that compiled."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(config, "CACHE_DIR", "")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))

    def run(factor=2):
        (tmp_path / "installed.py").write_text(SOURCE.format(factor))
        importlib.invalidate_caches()
        importlib.import_module("vitalward.kernel")._read.cache_clear()
        importlib.import_module("vitalward.kernel")._stamp.cache_clear()
        sys.modules.pop("installed", None)
        scaled = importlib.import_module("installed").scaled
        return scaled(21), bool(scaled.stats.cache_misses)

    yield run
    sys.modules.pop("installed", None)


def refuse_writes(monkeypatch):
    """Permissions would not stop root, so fail the probe by which numba picks a folder."""

    def refuse(dir):
        raise PermissionError(dir)

    monkeypatch.setattr(tempfile, "TemporaryFile", refuse)


def test_a_read_only_install_starts_from_what_was_compiled_into_it(start, monkeypatch):
    assert start() == (42, True)
    refuse_writes(monkeypatch)
    assert start() == (42, False)


def test_what_the_install_lacks_goes_to_the_cache_folder(start, monkeypatch, tmp_path):
    start()
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path / "cache"))
    assert start() == (42, False)
    assert not list(tmp_path.glob("cache/*/*"))
    assert [start(3), start(3)] == [(63, True), (63, False)]
    assert list(tmp_path.glob("cache/*/*.nbc"))


def test_with_nowhere_to_write_a_kernel_still_runs(start, monkeypatch, tmp_path):
    (tmp_path / "__pycache__").touch()
    refuse_writes(monkeypatch)
    assert start() == (42, True)


@pytest.mark.parametrize("kind", ["nbi", "nbc"])
@pytest.mark.parametrize("length", [0, 30])
def test_a_file_cut_by_a_power_failure_is_compiled_again(start, tmp_path, kind, length):
    start()
    [file] = tmp_path.glob(f"__pycache__/*.{kind}")
    file.write_bytes(file.read_bytes()[:length])
    assert [start(), start()] == [(42, True), (42, False)]


def test_old_code_under_a_new_index_is_not_run(start, tmp_path):
    start()
    [file] = tmp_path.glob("__pycache__/*.nbc")
    old = file.read_bytes()
    start(3)
    file.write_bytes(old)
    assert start(3) == (63, True)


def test_an_index_that_names_a_class_of_an_older_release_is_passed_over(start, tmp_path):
    start()
    [file] = tmp_path.glob("__pycache__/*.nbi")
    index = file.read_bytes()
    assert b"Integer" in index
    file.write_bytes(index.replace(b"Integer", b"Removed"))
    assert [start(), start()] == [(42, True), (42, False)]


def test_code_without_bounds_checks_is_not_run_when_they_are_asked_for(start, monkeypatch):
    start()
    monkeypatch.setattr(config, "BOUNDSCHECK", 1)
    assert [start(), start()] == [(42, True), (42, False)]


def test_a_kernel_that_was_loaded_can_be_compiled_into_its_caller(start):
    start()
    assert start() == (42, False)
    scaled = sys.modules["installed"].scaled
    assert numba.njit(lambda x: scaled(x) + 1)(21) == 43


def test_code_is_stamped_with_the_files_that_were_imported_and_not_later_ones(start, tmp_path):
    (tmp_path / "installed.py").write_text(SOURCE.format(2))
    old = importlib.import_module("installed").scaled
    (tmp_path / "installed.py").write_text(SOURCE.format(3))
    importlib.import_module("vitalward.kernel")._read.cache_clear()
    importlib.import_module("vitalward.kernel")._stamp.cache_clear()
    assert old(21) == 42
    assert start(3) == (63, True)
