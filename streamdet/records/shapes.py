"""The msgspec structs that records are decoded into."""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import msgspec

from streamdet.config.input import InputConfig

ABSENT = float("nan")  # told from a NaN in a record by its identity

_SCALAR = float | int | str | bool | None

_Tree = dict[str, "_Tree | int"]  # a leaf is the place of a field


class Shapes:
    """`quick` decodes a record of the expected shape in one call, and raises on any other.

    Other records are flattened and put in a `row`. The `getters` read both: a row answers to the
    name of each nested object with itself.
    """

    def __init__(
        self, fields: Sequence[str], channels: Sequence[str], settings: InputConfig
    ) -> None:
        self.quick: Callable[[Any], Any] | None = None
        self._routes = {place: f"f{place}" for place in range(len(fields))}
        self._objects: list[str] = []
        lifted = set(channels) if settings.value and not settings.metric else set()
        paths = [f"{settings.value}.{name}" if name in lifted else name for name in fields]
        if not settings.readings and (tree := _tree(paths)):
            # A nested field may also be spelt with a dot in its name: if absent, take the slow way.
            default = msgspec.NODEFAULT if any("." in path for path in paths) else ABSENT
            self.quick = msgspec.json.Decoder(self._struct(tree, "", default)).decode
        self.row: Any = msgspec.defstruct(
            "Row",
            [f"f{place}" for place in range(len(fields))],
            namespace=dict.fromkeys(self._objects, property(lambda row: row)),
            gc=False,
        )
        self.getters = {name: attrgetter(self._routes[place]) for place, name in enumerate(fields)}

    def _struct(self, tree: _Tree, route: str, default: Any) -> type:
        members: list[tuple[str, Any, Any]] = []
        for name, node in tree.items():
            if isinstance(node, int):
                self._routes[node] = f"{route}f{node}"
                members.append((f"f{node}", _SCALAR, msgspec.field(default=default, name=name)))
            else:
                self._objects.append(member := f"o{len(self._objects)}")
                inner = self._struct(node, f"{route}{member}.", default)
                members.append((member, inner, msgspec.field(name=name)))
        return msgspec.defstruct("Shape", members, gc=False)


def _tree(paths: Sequence[str]) -> _Tree | None:
    """None if a struct cannot hold these paths."""
    root: _Tree = {}
    for place, path in enumerate(paths):
        *parents, last = steps = path.split(".")
        if not path.isprintable() or set(path) & set('"\\') or any(map(str.isdigit, steps[1:])):
            return None
        node: _Tree | int = root
        for parent in parents:
            node = node.setdefault(parent, {}) if isinstance(node, dict) else node
        if isinstance(node, int) or last in node:
            return None
        node[last] = place
    return root
