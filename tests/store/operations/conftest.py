import pytest

from tests.conftest import skip_or_fail
from tests.store.postgres import Postgres, find_programs


@pytest.fixture(scope="session")
def postgres(free_port):
    """One that does nothing unasked, since a test reads its files."""
    if not find_programs():
        skip_or_fail("needs PostgreSQL's initdb")
    with Postgres(free_port(), "autovacuum = off\nfsync = off") as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request):
    """An empty database's address, or None for SQLite."""
    is_file = request.param == "sqlite"
    return None if is_file else request.getfixturevalue("postgres").new_database()
