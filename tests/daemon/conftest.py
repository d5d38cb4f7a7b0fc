import pytest

from tests.daemon.running import RunningDaemon


@pytest.fixture
def start(tmp_path, free_port):
    """Makes a daemon, to use in a `with`."""
    return lambda name="daemon", **options: RunningDaemon(tmp_path / name, free_port, **options)


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, free_port):
    """A daemon that a module's tests share, each with patients of its own."""
    with RunningDaemon(tmp_path_factory.mktemp("daemon"), free_port) as running:
        yield running
