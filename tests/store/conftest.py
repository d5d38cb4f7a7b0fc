import pytest

from vitalward.store.database import Database


@pytest.fixture
def connection(tmp_path):
    with Database(tmp_path, create=True) as database, database.write() as connection:
        yield connection
