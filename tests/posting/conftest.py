# SPDX-License-Identifier: Apache-2.0
"""Fixtures of the tests of posting."""

import pytest

IMAGE = {"etc/motd": "old", "etc/conf.d/one": "1", "usr/bin/tool": "tool"}


@pytest.fixture
def posting(store, mount, new_tenant):
    """Makes a clone whose changes BPF is posting: `posting(options="size=1M", outbox_size="1M")`.

    Its tenant is its own, so that a test may stop or kill the daemon.
    """

    def make(options="", tenant=None, env=None, **keywords):
        mounting = {key: keywords.pop(key) for key in ("upper", "checked") if key in keywords}
        tenant = tenant or new_tenant(env=env, **keywords)
        clone = mount(store.layer(IMAGE), tenant=tenant, options=options, **mounting)
        clone.start_posting()
        return clone

    return make
