"""Which names a Python source binds and which it expects to find."""

import ast
import builtins


def defined_names(tree: ast.AST) -> set[str]:
    """Names bound anywhere, in any scope. A star import shows as "*"."""
    found = set()
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name) | ast.arg(arg=name):
                found.add(name)
            case ast.Name(id=name, ctx=ast.Store()) | ast.ExceptHandler(name=str(name)):
                found.add(name)
            case ast.alias(name=name, asname=alias):
                found.add(alias or name.partition(".")[0])
    return found


def free_names(tree: ast.AST) -> set[str]:
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    return used - defined_names(tree) - set(dir(builtins)) - {"__file__"}


def leans_on_task(candidate: str, task: str) -> bool:
    """Whether the candidate uses the task's names undeclared, as KernelBench's evaluator allows."""
    return bool(free_names(ast.parse(candidate)) & defined_names(ast.parse(task)))
