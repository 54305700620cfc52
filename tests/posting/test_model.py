# SPDX-License-Identifier: Apache-2.0
"""Random operations, most of which can be posted, give what a plain directory gives."""

import os
import random
import zlib

import pytest

from harness import tree
from harness.programs import run
from model import generate, layers, runner
from model.effort import patient, scaled

pytestmark = [pytest.mark.hook, patient]

SEEDS = scaled(guest=1, host=1, long=int(os.environ.get("TENANTFS_MODEL_SEEDS", "20")))
STEPS = scaled(guest=250, host=250, long=1500)
POSTED = {"mkdir", "symlink", "link", "unlink", "rmdir", "rename", "put", "write", "chmod"}
READ_BACK = {"listdir", "stat", "get", "close"}
EVENTS = {"drop_caches": 3, "compare": 2}


class PlainChooser(generate.Chooser):
    """Seldom picks what takes a node's grant away."""

    def __init__(self, rng):
        super().__init__(rng)
        for name in self.weights.keys() - POSTED - READ_BACK:
            self.weights[name] /= 4
        self.weights["put"] *= 3

    def mode(self, modes=generate.FILE_MODES):
        plain = [mode for mode in modes if mode < 0o2000]
        return super().mode(plain if self.rng.random() < 0.95 else modes)


@pytest.mark.parametrize("number", range(SEEDS))
def test_random_operations_match_a_plain_directory_while_the_daemon_stops_and_goes(
    configuration, store, new_tenant, scratch, number
):
    own = zlib.crc32(str(configuration).encode()) % 1000 * 100_000
    seed = int(os.environ.get("TENANTFS_MODEL_SEED", own)) + number
    rng, tenant = random.Random(seed), new_tenant()
    print(f"seed {seed}")
    clone = {"lowers": [0], "upper": {".": layers.directory(mode=0o777)}, "cow": "block"}
    setup = {"layers": [generate.random_layer(rng)], "clones": [clone]}
    chooser = PlainChooser(rng)

    with runner.running(setup, store, tenant, scratch) as case:
        (pair,) = case.pairs
        pair.clone.start_posting()
        pair.apply("root", "utime", ".", None)
        with tenant.counting() as counts, tenant.daemon.stuttering():
            for _ in range(STEPS):
                if rng.uniform(0, 100) < 1:
                    step = rng.choices(list(EVENTS), list(EVENTS.values()))
                else:
                    step = chooser.choose(pair.oracle)
                print(step)
                case.step(0, *step)
        print(counts.answers)
        assert any(counts.answers[kind] for kind in ("create", "mkdir", "write")), counts
    assert "acknowledged" not in tenant.log()


WRITER = """
set -e
mkdir -p $0/own$1
for n in $(seq 12); do
    echo $1 $n >$0/own$1/$n.new
    mv $0/own$1/$n.new $0/own$1/$n
    echo $1 $n >$0/shared/$1-$n
    ln $0/shared/$1-$n $0/own$1/link$n
    echo $1 $n >>$0/shared/log
    [ $((n % 3)) != 0 ] || rm $0/shared/$1-$n
done
"""


@pytest.mark.modes("tiny")
@pytest.mark.stores("local")
def test_writers_that_race_with_each_other_and_the_daemon_lose_nothing(posting, scratch):
    clone = posting()
    script = f"for w in 1 2 3; do sh -c '{WRITER}' $0 $w & done; wait"
    for root in (scratch / "plain", clone / "tree"):
        (root / "shared").mkdir(parents=True)
        with clone.tenant.daemon.stuttering():
            assert not run("sh", "-c", script, root, timeout=None).stderr
        lines = sorted((root / "shared/log").read_text().splitlines())
        (root / "shared/log").write_text("\n".join(lines))
    found, expected = tree.snapshot(clone / "tree"), tree.snapshot(scratch / "plain")
    assert not tree.differences(found, expected, ignore={"ctime", "mtime", "ino"})
