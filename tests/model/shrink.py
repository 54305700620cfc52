# SPDX-License-Identifier: Apache-2.0
"""Cut a failing case down to what it needs in order to fail, and write it out."""

import copy
import json
import os
import time


def _consistent(layer):
    """The layer without the entries whose parent, or whose other name, is gone."""
    kept = {}
    for path, entry in layer.items():
        parent = os.path.dirname(path)
        if (not parent or parent in kept) and (entry["kind"] != "link" or entry["target"] in kept):
            kept[path] = entry
    return kept


class Shrinker:
    """`check(case)` returns what went wrong or None. `case` and `problem` are the best so far."""

    def __init__(self, case, problem, check, seconds):
        self.case = case
        self.problem = problem
        self._check = check
        self._deadline = time.monotonic() + seconds

    def shrink(self):
        self._fewer_clones()
        self._minimise(self.case["steps"], lambda steps: self.case | {"steps": steps})
        self._fewer_clones()
        self._minimise(self._entries(), self._with_entries)
        self._minimise(self.case["steps"], lambda steps: self.case | {"steps": steps})
        self._minimise(self._attributes(), self._with_attributes)

    def _accept(self, case):
        problem = time.monotonic() < self._deadline and self._check(case)
        if problem:
            self.case, self.problem = case, problem
        return bool(problem)

    def _minimise(self, items, build):
        size = max(len(items) // 2, 1)
        while size and time.monotonic() < self._deadline:
            for start in reversed(range(0, len(items), size)):
                rest = items[:start] + items[start + size :]
                if self._accept(build(rest)):
                    items = rest
            size //= 2

    def _fewer_clones(self):
        for gone in reversed(range(len(self.case["clones"]))):
            clones = [c for i, c in enumerate(self.case["clones"]) if i != gone]
            steps = [[i - (i > gone), *rest] for i, *rest in self.case["steps"] if i != gone]
            if clones:
                self._accept(self.case | {"clones": clones, "steps": steps})

    @staticmethod
    def _layers(case):
        return [*case["layers"], *(clone["upper"] for clone in case["clones"])]

    def _entries(self):
        layers = enumerate(self._layers(self.case))
        return [(index, path) for index, layer in layers for path in layer if path != "."]

    def _with_entries(self, entries):
        case = copy.deepcopy(self.case)
        for index, layer in enumerate(self._layers(case)):
            kept = {p: e for p, e in layer.items() if p == "." or (index, p) in entries}
            layer.clear()
            layer.update(_consistent(kept))
        return case

    def _attributes(self):
        return [
            (index, path, key)
            for index, layer in enumerate(self._layers(self.case))
            for path, entry in layer.items()
            for key in entry
            if key not in ("kind", "target")
        ]

    def _with_attributes(self, attributes):
        case = copy.deepcopy(self.case)
        for index, path, key in set(self._attributes()) - set(attributes):
            del self._layers(case)[index][path][key]
        return case


def dump(case):
    """The case as JSON, with a line for each entry, clone and step."""

    def lines(items, indent="  "):
        return ",".join(f"\n{indent}{item}" for item in items)

    def layer(entries):
        pairs = (f"{json.dumps(path)}: {json.dumps(entry)}" for path, entry in entries.items())
        return f"{{{lines(pairs, '   ')}}}"

    return (
        f'{{"layers": [{lines(map(layer, case["layers"]))}],\n'
        f' "clones": [{lines(map(json.dumps, case["clones"]))}],\n'
        f' "steps": [{lines(map(json.dumps, case["steps"]))}]}}\n'
    )
