"""The kinds of column that the tables share, in a form that suits SQLite and PostgreSQL alike."""

import json
from typing import Any

from sqlalchemy import (
    BigInteger,
    Column,
    Integer,
    MetaData,
    Text,
    TypeDecorator,
)

metadata = MetaData()


class Json(TypeDecorator[Any]):
    """JSON as text. PostgreSQL's own type would refuse NaN, and with it the batch."""

    impl, cache_ok = Text, True

    def process_bind_param(self, value: Any, dialect: object) -> str:
        return json.dumps(value)

    def process_result_value(self, value: str | None, dialect: object) -> Any:
        return None if value is None else json.loads(value)


def key(name: str, kind: Any = Text) -> Column[Any]:
    return Column(name, kind, primary_key=True, autoincrement=False)


def serial() -> Column[Any]:
    return Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True)


def required(name: str, kind: Any = Text) -> Column[Any]:
    return Column(name, kind, nullable=False)
