"""A daemon as one of a cluster's workers. docs/cluster.md is the manual.

NATS splits the patients into partitions, and `sessions` reads some of them. `worker` takes and
gives up partitions by PostgreSQL's locks. `forwarding` and `relay` make any worker's HTTP side the
whole ward's. `founding` prepares NATS and the store.
"""
