"""The `index_map` of a `layout_transform`, as the two layouts that it is between."""

import ast
from string import ascii_uppercase

from tuner.frontends.relax.script import called


def layouts_of(index_map: ast.expr) -> tuple[str, str] | None:
    """`lambda n, c: (n, c // 4, c % 4)` is from `AB` to `AB4b`. None if no layouts say what it does."""
    match index_map:
        case ast.Call(args=[function, *_]) if called(index_map) in ("index_map", "from_func"):
            return layouts_of(function)
        case ast.Lambda(ast.arguments(args=parameters), ast.Tuple(indices) | ast.List(indices)):
            pass
        case _:
            return None
    source = dict(zip((each.arg for each in parameters), ascii_uppercase, strict=False))
    letters, target, used = dict(source), [], []
    outer: dict[str, int] = {}
    inner: dict[str, int] = {}
    for index in indices:
        match index:
            case ast.Name(name):
                pass
            case ast.BinOp(ast.Name(name), ast.FloorDiv(), size):
                outer[name] = _number(size)
            case ast.BinOp(ast.Name(name), ast.Mod(), size) if name in letters:
                inner[name] = _number(size)
                target.append(f"{inner[name]}{letters[name].lower()}")
                continue
            case ast.BinOp(ast.BinOp(ast.Name(name), ast.Mult(), size), ast.Add(), ast.Name(minor)) if (
                _number(size)
            ):
                source[minor] = f"{_number(size)}{letters.get(name, '').lower()}"
                used.append(minor)
            case _:
                return None
        used.append(name)
        target.append(letters.get(name, ""))
    is_exact = sorted(used) == sorted(letters) and outer == inner
    layouts = "".join(source.values()), "".join(target)
    return layouts if is_exact and all(outer.values()) else None


def _number(node: ast.expr) -> int:
    """0 if it is not written out."""
    match node:
        case ast.Constant(int(number)) | ast.Call(args=[ast.Constant(int(number))]):
            return number
    return 0
