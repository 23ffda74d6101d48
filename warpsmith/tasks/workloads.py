"""A task that lists `WORKLOADS` stands for one task for each: the same source, with a last line that picks it."""

import ast

from warpsmith.records import Task

LISTING, CHOICE = "WORKLOADS", "__workload__"
MAX_WORKLOADS = 16


def workload_names(tree: ast.Module) -> list[str]:
    """Raises ValueError for a listing that cannot be read without running the task."""
    for node in reversed(tree.body):
        match node:
            case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)) if name == LISTING:
                keys = node.value.keys if isinstance(node.value, ast.Dict) else []
                names = [key.value for key in keys if isinstance(key, ast.Constant) and isinstance(key.value, str)]
                if not keys or len(set(filter(None, names))) < len(keys):
                    example = '{"small": {"rows": 8}, "large": {"rows": 4096}}'
                    raise ValueError(f"line {node.lineno}: write {LISTING} out with distinct names, as in {example}")
                if len(names) > MAX_WORKLOADS:
                    raise ValueError(f"it lists {len(names)} workloads, and the limit is {MAX_WORKLOADS}")
                return names
    return []


def split(task: Task) -> dict[str, Task]:
    """By workload. A task that lists none is its own, under the name "", and so is a broken one."""
    try:
        names = workload_names(ast.parse(task.source)) if LISTING in task.source else []
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        names = []
    parts = {name: Task(name=task.name, source=f"{task.source}\n{CHOICE} = {name!r}\n") for name in names}
    return parts or {"": task}
