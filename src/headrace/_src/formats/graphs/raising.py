"""Raises TensorFlow 1's control flow to nested lists of nodes: frames become Loops, and Switches Choices."""

from __future__ import annotations

import copy
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from headrace._src.formats.graphs.nodes import BACK_EDGES, Edge, Node, ordered

MAX_NESTING = 64
_ENTER, _EXIT, _SWITCH, _MERGE = (("Ref" + name, name) for name in ("Enter", "Exit", "Switch", "Merge"))
_PRIMITIVES = frozenset((*_ENTER, *_EXIT, *_SWITCH, *_MERGE, *BACK_EDGES, "LoopCond"))
Guards = tuple[tuple[Edge, int], ...]  # The predicates that decide whether a node runs, and the values they need.


class Loop(Node):
    """A frame. Its inputs are those of `enters`, and its outputs are the last values of `merges`."""

    enters: list[Node]
    merges: list[Node]
    switches: dict[str, int]  # The place of the loop variable that each one passes to the body.
    starts: list[Edge]
    test: list[Node]
    verdict: Edge
    body: list[Node]
    results: list[Edge]


class Choice(Node):
    """Nodes that one predicate guards. `exports` are the tensors of each side that later nodes use.

    If `merge` is set, the first output is `merged[0]` or `merged[1]`, whichever side ran.
    """

    sides: list[list[Node]]
    exports: list[list[Edge]]
    members: list[str]
    merge: Node | None = None
    merged: Sequence[Edge] = ()


class _Everything:
    def __contains__(self, name: object) -> bool:
        return True


def structured(nodes: list[Node]) -> list[Node]:
    """`nodes` are in order. What cannot be raised is left as a node with a `problem`."""
    if not any(node.op in _PRIMITIVES for node in nodes):
        return nodes
    frames: dict[str, tuple[str, ...]] = {}  # Where each node's outputs are.
    homes: dict[str, tuple[str, ...]] = {}  # The frame that each node is part of, its Enters and Exits included.
    for node in nodes:
        home = max((frames.get(name, ()) for name in node.sources()), key=len, default=())
        if node.op in _ENTER:
            home = (*home, node.get("frame_name", b"").decode(errors="replace"))
        _check_depth(home)
        homes[node.name], frames[node.name] = home, home[:-1] if node.op in _EXIT else home
    return _level(nodes, homes, 0, ())


def _check_depth(path: Sequence[Any]) -> None:
    if len(path) > MAX_NESTING:
        raise ValueError(f"Control flow is nested more than {MAX_NESTING} deep.")


def _broken(node: Node, problem: str) -> Node:
    broken = Node(node.name, node.op, attr=node.attr)
    broken.problem = f"headrace cannot turn this TensorFlow 1 control flow into a loop or a branch: {problem}"
    return broken


def _level(nodes: list[Node], homes: dict[str, Any], depth: int, wanted: Collection[Edge]) -> list[Node]:
    level = _with_loops(nodes, homes, depth)
    return _Branches(ordered(level, level, _Everything())).raised(wanted)


def _with_loops(nodes: list[Node], homes: dict[str, Any], depth: int) -> dict[str, Node]:
    """Replaces the members of each frame below `depth` by a Loop, which its Exits then read."""
    members: dict[str, list[Node]] = {}
    for node in nodes:
        if len(homes[node.name]) > depth:
            members.setdefault(homes[node.name][depth], []).append(node)
    level: dict[str, Node] = {}
    for node in nodes:
        home = homes[node.name]
        if len(home) == depth:
            level[node.name] = node
        elif frame := members.pop(home[depth], None):
            exits = [each for each in frame if each.op in _EXIT and len(homes[each.name]) == depth + 1]
            try:
                made = _loop(home[depth], frame, exits, homes, depth + 1)
            except (LookupError, ValueError) as error:
                made = [_broken(each, f"the frame {home[depth]!r} is irregular ({error})") for each in exits]
            level.update((each.name, each) for each in made)
    return level


def _loop(name: str, frame: list[Node], exits: list[Node], homes: dict[str, Any], depth: int) -> list[Node]:
    inner = _with_loops(frame, homes, depth)
    enters = {node.name: node for node in inner.values() if node.op in _ENTER}
    (condition,) = (node for node in inner.values() if node.op == "LoopCond")
    loop = Loop(f"{name}:loop", "While", [node.inputs[0] for node in enters.values()])
    loop.controls = [control for node in enters.values() for control in node.controls]
    loop.enters, loop.merges, loop.starts, loop.results = list(enters.values()), [], [], []
    for node in inner.values():
        if node.op in _MERGE and any(source in enters for source, _ in node.inputs):
            first, later = sorted(node.inputs, key=lambda edge: edge[0] not in enters)
            if inner[later[0]].op in BACK_EDGES:
                loop.merges.append(node)
                loop.starts.append(first)
                loop.results.append(later)
    places = {node.name: place for place, node in enumerate(loop.merges)}
    switches = [node for node in inner.values() if node.op in _SWITCH and node.inputs[1][0] == condition.name]
    loop.switches = {node.name: places[node.inputs[0][0]] for node in switches}
    made: list[Node] = [loop]
    for node in exits:
        source = inner[node.inputs[0][0]]
        while source.op in ("Identity", "RefIdentity"):  # A gradient's loop has these.
            source = inner[source.inputs[0][0]]
        made.append(Node(node.name, "Identity", [(loop.name, loop.switches[source.name])], attr=node.attr))
    given = {*enters, *places, *loop.switches}
    rest = {name: node for name, node in inner.items() if name not in given}
    loop.verdict = condition.name, 0
    loop.test, loop.body = (
        _Branches(ordered(rest, [name for name, _ in edges], given)).raised(edges)
        for edges in ([loop.verdict], loop.results)
    )
    return made


class _Branches:
    """Groups the guarded nodes of one frame by who needs them, so that a fetch runs no more than it did."""

    def __init__(self, nodes: list[Node]) -> None:
        self.nodes: dict[str, Node] = {}
        self.guards: dict[str, Guards] = {}
        self.tests: dict[Guards, Edge] = {}  # For guards that end in a false side, a tensor with their predicate.
        for node in nodes:
            try:
                node, self.guards[node.name] = self._guarded(node)
            except ValueError as error:
                node, self.guards[node.name] = _broken(node, str(error)), ()
            _check_depth(self.guards[node.name])
            self.nodes[node.name] = node

    def _predicate(self, switch: Node) -> Edge:
        edge = switch.inputs[1]
        while (node := self.nodes.get(edge[0])) and node.op == "Identity" and node.inputs:
            edge = node.inputs[0]
        return edge

    def _of(self, edge: Edge) -> Guards:
        node = self.nodes.get(edge[0])
        if node is None or node.problem:
            return ()
        guards = self.guards[node.name]
        return (*guards, (self._predicate(node), min(edge[1], 1))) if node.op in _SWITCH else guards

    def _guarded(self, node: Node) -> tuple[Node, Guards]:
        arriving = list(map(self._of, node.inputs))
        if node.op == "ControlTrigger":
            return node, ()
        if node.op in _ENTER + _EXIT and not node.problem:
            raise ValueError(f"{node.op} is outside any loop")
        if node.op in _MERGE and len(set(arriving)) > 1:
            split = next((at for at, (a, b) in enumerate(zip(*arriving[:2])) if a != b), None)
            if len(arriving) > 2 or split is None or arriving[0][split][0] != arriving[1][split][0]:
                raise ValueError("the inputs of a Merge must be the two sides of one predicate")
            return node, arriving[0][:split]
        if node.op in _MERGE:  # Both inputs always arrive, so either will do.
            node = copy.copy(node)
            node.inputs = node.inputs[:1]
        arriving += [self.guards.get(name, ()) for name in node.controls]
        guards = max(arriving, key=len, default=())
        if any(each != guards[: len(each)] for each in arriving):
            raise ValueError("a node takes inputs from unrelated branches")
        if node.op in _SWITCH:
            if len(node.inputs) != 2:
                raise ValueError("a Switch takes two inputs")
            self.tests.setdefault((*guards, (self._predicate(node), 0)), node.inputs[1])
        return node, guards

    def _reach(self, node: Node) -> Guards:
        """A node's guards, and for a Merge the one that it ends too."""
        guards = self.guards[node.name]
        merges = node.op in _MERGE and len(node.inputs) == 2
        return self._of(node.inputs[0])[: len(guards) + 1] if merges else guards

    def _test(self, guards: Guards, depth: int) -> Edge:
        return self.tests[(*guards[:depth], (guards[depth][0], 0))]

    def _uses(self, node: Node) -> Iterator[Edge]:
        """A control edge has the index -1."""
        yield from node.inputs
        yield from ((name, -1) for name in node.controls)
        guards = self._reach(node)
        yield from (self._test(guards, depth) for depth in range(len(guards)))

    def raised(self, wanted: Collection[Edge]) -> list[Node]:
        nodes = list(self.nodes.values())
        return self._grouped(nodes, 0, wanted) if self.tests else nodes

    def _grouped(self, nodes: list[Node], depth: int, wanted: Collection[Edge]) -> list[Node]:
        users: dict[str, dict[Any, set[int]]] = {}  # For each node: the groups that use it, and which outputs.
        for name, index in wanted:
            users.setdefault(name, {}).setdefault(None, set()).add(index)
        groups: dict[Any, list[Node]] = {}  # Each is met at its last node, which is where it can run.
        numbers: dict[Any, int] = {}
        tests: dict[Any, Edge] = {}
        for node in reversed(nodes):
            key: Any = node.name
            guards = self._reach(node)
            if len(self.guards[node.name]) > depth:
                if node.name not in users:
                    continue  # Nothing inside a branch can be fetched.
                test, sharers = self._test(guards, depth), users[node.name]
                key = next(iter(sharers))
                if len(sharers) > 1 or tests.get(key) != test:
                    key = numbers.setdefault((test, frozenset(sharers)), len(numbers))
            if len(guards) > depth:
                tests[key] = self._test(guards, depth)
            groups.setdefault(key, []).append(node)
            for name, index in self._uses(node):
                users.setdefault(name, {}).setdefault(key, set()).add(index)
        return [
            self._choice(key, tests[key], group[::-1], depth, users) if key in tests else group[0]
            for key, group in reversed(groups.items())
        ]

    def _choice(self, key: Any, test: Edge, group: list[Node], depth: int, users: dict[str, Any]) -> Choice:
        choice = Choice(f"{group[-1].name}:if", "If", [test])
        choice.members, choice.sides, choice.exports = [node.name for node in group], [], []
        if isinstance(key, str):
            choice.merge = merge = group.pop()
            choice.merged = sorted(merge.inputs, key=lambda edge: self._of(edge)[depth][1])
        for side in (0, 1):
            nodes = [node for node in group if self.guards[node.name][depth][1] == side]
            uses = {
                (node.name, i) for node in nodes for by, used in users[node.name].items() if by != key for i in used
            }
            choice.exports.append(sorted(edge for edge in uses if edge[1] >= 0))
            if choice.merge:
                uses.update([choice.merged[side], *((name, -1) for name in choice.merge.controls)])
            choice.sides.append(self._grouped(nodes, depth + 1, uses))
        return choice
