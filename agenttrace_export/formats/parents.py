"""Making a tree of parent ids that may dangle or loop."""

from collections.abc import Mapping

from agenttrace_export.model.diagnostics import Code


def unusable_parents(parents: Mapping[str, str | None]) -> dict[str, Code]:
    """The ids that must hang from the root instead: orphans, and the lowest id on each cycle."""
    unusable: dict[str, Code] = {}
    seen: set[str] = set()
    for start in parents:
        path: list[str] = []
        node: str | None = start
        while node is not None and node in parents and node not in seen:
            seen.add(node)
            path.append(node)
            node = parents[node]
        if node in path:
            unusable[min(path[path.index(node) :])] = Code.PARENT_CYCLE
        elif node is not None and node not in parents:
            unusable[path[-1]] = Code.MISSING_PARENT
    return unusable
