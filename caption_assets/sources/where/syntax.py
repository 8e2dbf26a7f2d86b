"""Walking DuckDB's syntax trees, in their JSON form."""

from collections.abc import Callable
from typing import Any

Node = dict[str, Any]


def mapped(node: Node, change: Callable[[Node], Node]) -> Node:
    """A copy with `change` applied to each expression directly inside."""

    def inside(part: Any) -> Any:
        if isinstance(part, dict):
            return change(part) if "class" in part else {k: inside(v) for k, v in part.items()}
        return [inside(item) for item in part] if isinstance(part, list) else part

    return {name: inside(part) for name, part in node.items()}


def operands_of(node: Node) -> list[Node]:
    found: list[Node] = []

    def note(operand: Node) -> Node:
        found.append(operand)
        return operand

    mapped(node, note)
    return found


def names_in(node: Node) -> list[str]:
    return node.get("column_names") or [n for part in operands_of(node) for n in names_in(part)]
