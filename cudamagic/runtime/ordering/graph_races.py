"""Two nodes of a graph that use the same bytes, with no path of edges from one to the other."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from cudamagic.diagnostics import Diagnostic, Finding, also, labelled, on_line
from cudamagic.runtime.ordering.operations import Memory, Operation
from cudamagic.runtime.ordering.stream_races import MOST_COMPARISONS, REMEMBERED, conflict, verb


class GraphOperation(NamedTuple):
    operation: Operation
    bit: int
    before: int  # the bits of those that edges lead from
    is_captured: bool  # then it has been compared with the rest of its capture already


def graph_races(nodes: Iterable[GraphOperation]) -> list[Diagnostic]:
    """`nodes` are in an order that the edges allow."""
    users: dict[Memory, deque[GraphOperation]] = defaultdict(lambda: deque(maxlen=REMEMBERED))
    comparisons: Counter[object] = Counter()
    found = []
    for node in nodes:
        for memory in node.operation.may_write:
            for other in reversed(users[memory]):
                if other.bit & node.before or (other.is_captured and node.is_captured):
                    continue
                lines = other.operation.span, node.operation.span
                comparisons[lines] += 1
                if comparisons[lines] <= MOST_COMPARISONS and conflict(other.operation, node.operation, memory):
                    comparisons[lines] = MOST_COMPARISONS
                    found += _missing_edge(memory, other.operation, node.operation)
            users[memory].append(node)
    return found


@also("stream-race")
def _missing_edge(memory: Memory, first: Operation, second: Operation) -> Iterator[Finding]:
    yield Finding(
        f"the node of {second.name} {verb(second, memory)} {memory}, and the node of {first.name}{on_line(first.span)} "
        f"{verb(first, memory)} it, but no edge of the graph makes one wait for the other",
        "name the earlier node among the dependencies of the later one, or call cudaGraphAddDependencies",
        second.span or first.span,
        labelled(first.span, "this node may run at the same time") if first.span != second.span else (),
    )
