# SPDX-License-Identifier: Apache-2.0
"""The rows of `containers` in a tenant's stats."""

from collections import Counter


def rows_of(tenant, cgroup=None, clone=None):
    return [
        row
        for row in tenant.stats()["containers"]
        if (not cgroup or row["cgroup"] == cgroup.name)
        and (not clone or row["mountpoint"] == str(clone.path))
    ]


def row_of(tenant, cgroup, clone=None):
    (row,) = rows_of(tenant, cgroup, clone)
    return row


def requests_of(report):
    """By operation, whoever answered them."""
    return +Counter({op: n["upcalls"] + n["bpf_answers"] for op, n in report["ops"].items()})
