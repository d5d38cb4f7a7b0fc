import pytest

from tests.store.postgres import postgres  # noqa: F401
from vitalward.store.database import Database


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def either_database(request, tmp_path_factory):
    is_file = request.param == "sqlite"
    url = None if is_file else request.getfixturevalue("postgres").new_database()
    with Database(tmp_path_factory.mktemp("store"), create=True, url=url) as database:
        yield database


@pytest.fixture
def connection(either_database):
    """A transaction in an empty store, once on each kind of database."""
    with either_database.write() as connection:
        yield connection
        connection.rollback()
