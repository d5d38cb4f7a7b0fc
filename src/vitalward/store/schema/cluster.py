"""A cluster's partitions and workers."""

from sqlalchemy import Integer, Table

from vitalward.store.schema.columns import key, metadata, required

# `secret` is in the names of the partitions' MQTT sessions, since whoever knows a name can take it.
cluster = Table("cluster", metadata, key("partitions", Integer), required("secret"))

# Only says which name a lock's key stands for. A worker's name is its address.
workers = Table("workers", metadata, key("key", Integer), required("name"))
