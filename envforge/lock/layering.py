"""Numbers the layers of the user's wheels, so that a change to one package sends little else again."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from envforge.lock.model import PythonPackage

# Engines stop at about 125 layers. Past this many, new packages join the last, until `lock --upgrade` starts again.
MAX_USER_LAYERS = 20
MAX_SIZE_GROUPS = 12
# Of wheels. With its bytecode, such a layer is pushed as up to twice that.
GROUP_BYTES = 20 * 10**6


def groups_by_size(sizes: Mapping[str, int]) -> dict[str, int]:
    """A number for each name, 0 for the largest. Small packages never share with large ones."""
    groups: list[list[str]] = []
    filled = 0
    for name in sorted(sizes, key=lambda name: (sizes[name], name)):
        if not groups or (filled + sizes[name] > GROUP_BYTES and len(groups) < MAX_SIZE_GROUPS):
            groups.append([])
            filled = 0
        groups[-1].append(name)
        filled += sizes[name]
    return {name: number for number, group in enumerate(reversed(groups)) for name in group}


def in_layers(packages: Sequence[PythonPackage], earlier: Sequence[PythonPackage]) -> tuple[PythonPackage, ...]:
    """`packages` come with their groups by size. One that was locked before keeps its layer, and new ones follow."""
    before = {package.name: package.layer for package in earlier if is_users_wheel(package)}
    groups = {package.name: package.layer for package in packages if is_users_wheel(package)}
    layers = {name: before[name] for name in groups if name in before}
    added = {name: group for name, group in groups.items() if name not in before}
    first, order = max(layers.values(), default=-1) + 1, sorted({*added.values()})
    layers |= {name: min(first + order.index(group), MAX_USER_LAYERS - 1) for name, group in added.items()}
    return tuple(package.model_copy(update={"layer": layers.get(package.name, 0)}) for package in packages)


def is_users_wheel(package: PythonPackage) -> bool:
    return package.group == "user" and not package.build
