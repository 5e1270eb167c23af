"""Turns a callable into its converted form: finds the source, rewrites it, and compiles it in place."""

from __future__ import annotations
import __future__

import ast
import contextlib
import contextvars
import functools
import linecache
import os
import types
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from headrace._src.tracing.autograph import names, syntax
from headrace._src.tracing.autograph.rewrite import rewrite
from headrace._src.tracing.autograph.syntax import PREFIX

# These never branch on a tensor's value, so converting them would only cost time.
_LIBRARIES = {
    "headrace", "keras", "numpy", "scipy", "pandas", "matplotlib", "ml_dtypes", "PIL", "google", "absl", "optree",
    "h5py", "rich", "tqdm", "jax", "torch", "sklearn", "IPython",
}  # fmt: skip
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_SUSPENDS = 0x20 | 0x80 | 0x200  # The code flags of generators, coroutines and asynchronous generators.
_ROOT = PREFIX + "function"


class Options(NamedTuple):
    """How converted code treats what it calls."""

    recursive: bool = True
    prints: bool = False  # Whether `print` of a tensor becomes an op.


DEFAULT = Options()
_active: contextvars.ContextVar[Options | None] = contextvars.ContextVar("autograph", default=None)
listeners: list[Callable[[str], None]] = []  # Told of each conversion; see `set_verbosity`.


def convert(function: Any, options: Options = DEFAULT, requested: bool = False) -> Any:
    """Returns a callable like `function` whose control flow also works on symbolic tensors.

    Classes, generators and functions with no source come back as they are. So does library code, unless it
    is `requested`: handed straight to tf.function.
    """
    kind = type(function)
    if kind is types.FunctionType:
        return _convert_function(function, options, requested)
    if kind is types.MethodType:
        inner = convert(function.__func__, options, requested)
        return function if inner is function.__func__ else types.MethodType(inner, function.__self__)
    if kind is functools.partial:
        inner = convert(function.func, options, requested)
        return function if inner is function.func else functools.partial(inner, *function.args, **function.keywords)
    method = next((vars(base)["__call__"] for base in kind.__mro__ if "__call__" in vars(base)), None)
    if type(method) is types.FunctionType and not isinstance(function, type):
        inner = _convert_function(method, options, requested)
        return function if inner is method else types.MethodType(inner, function)
    return function


@contextlib.contextmanager
def converting(options: Options | None) -> Iterator[None]:
    """Says how `inherited` converts for now: tf.function turns that on, and `do_not_convert` turns it off."""
    token = _active.set(options)
    try:
        yield
    finally:
        _active.reset(token)


def inherited(function: Any) -> Any:
    """Converts a function that one of ours is about to call, if our own caller is being converted."""
    options = _active.get()
    return function if options is None else convert(function, options)


def _convert_function(function: Any, options: Options, requested: bool) -> Any:
    code, package = function.__code__, (function.__globals__.get("__name__") or "").partition(".")[0]
    skipped = package == "headrace" if requested else package in _LIBRARIES
    if skipped or PREFIX in code.co_freevars or code.co_flags & _SUSPENDS:
        return function
    file = code.co_filename
    if file.startswith(("<frozen ", _STANDARD_LIBRARY)) and "-packages" not in file:
        return function
    linecache.lazycache(file, function.__globals__)
    new_code = _compile(code, file)
    if new_code is None:
        return function
    from headrace._src.tracing.autograph.runtime import Runtime

    cells = dict(zip(code.co_freevars, function.__closure__ or ()))
    cells[PREFIX] = types.CellType(Runtime(options))
    closure = tuple(cells.get(name) or types.CellType() for name in new_code.co_freevars)
    converted = types.FunctionType(new_code, function.__globals__, None, function.__defaults__, closure)
    converted.__kwdefaults__, converted.__dict__ = function.__kwdefaults__, function.__dict__
    for attribute in functools.WRAPPER_ASSIGNMENTS:
        setattr(converted, attribute, getattr(function, attribute))
    return converted


@functools.lru_cache(maxsize=4096)
def _compile(code: types.CodeType, file: str) -> types.CodeType | None:
    """`file` is part of the key because equal code objects may come from different files."""
    node = converted_syntax(code)
    if node is None:
        return None
    for listener in listeners:
        listener(f"Converted {code.co_qualname} ({file}:{code.co_firstlineno}):\n{ast.unparse(node)}")
    if isinstance(node, ast.FunctionDef):
        node.name = _ROOT  # Under its own name it would hide the global that a recursive call means.
    # The outer function makes free variables free again, and the class mangles private names as before.
    body: Any = [node if isinstance(node, ast.stmt) else ast.Expr(node)]
    outer: Any = syntax.function(PREFIX + "outer", body, *code.co_freevars, PREFIX)
    owner = _owner(code.co_qualname)
    if owner:
        inner, outer = outer, ast.parse(f"class {owner}: pass").body[0]
        outer.body = [inner]
    module = ast.fix_missing_locations(ast.Module([outer], []))
    with warnings.catch_warnings(action="ignore"):  # Python gave them when it first compiled this source.
        found = compile(module, file, "exec", code.co_flags & __future__.annotations.compiler_flag, dont_inherit=True)
    for _ in range(3 if owner else 2):
        found = [each for each in found.co_consts if isinstance(each, types.CodeType)][-1]
    return _rename(found, code.co_name, code.co_qualname)


def _owner(qualified_name: str) -> str | None:
    """Returns the name of the innermost class around a function."""
    parts = qualified_name.split(".")
    classes = [name for name, after in zip(parts, parts[1:]) if name.isidentifier() and after != "<locals>"]
    return classes[-1] if classes else None


def _rename(code: types.CodeType, name: str, qualified_name: str) -> types.CodeType:
    """Names each block after the user's function that it is part of."""

    def inner(each: Any) -> Any:
        if not isinstance(each, types.CodeType):
            return each
        if each.co_name.startswith(PREFIX):
            return _rename(each, name, qualified_name)
        between = ".<locals>." if code.co_flags & 0x2 else "."  # A class body has no fresh locals.
        return _rename(each, each.co_name, qualified_name + between + each.co_name)

    return code.replace(co_name=name, co_qualname=qualified_name, co_consts=tuple(map(inner, code.co_consts)))


def converted_syntax(code: types.CodeType) -> Any:
    """Returns the rewritten `def` or `lambda` of `code`, or None if its source is not to be had."""
    candidates = _definitions("".join(linecache.getlines(code.co_filename))).get((code.co_firstlineno, code.co_name))
    places = [(line, column) for line, _, column, end in code.co_positions() if line and column is not None and end]
    for original in candidates or ():
        if set(names.parameters(original.args)) != set(_parameters(code)) and not _owner(code.co_qualname):
            continue
        if isinstance(original, ast.Lambda) and len(candidates or ()) > 1 and not _encloses(original.body, places):
            continue
        node = _copy(original)
        node.decorator_list, node.returns = [], None
        for argument in ast.walk(node.args):
            vars(argument).pop("annotation", None)
        node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
        vars(node).update(type_params=[])
        try:
            return ast.fix_missing_locations(rewrite(node))
        except RecursionError:  # Hundreds of `elif`s.
            return None
    return None


def _parameters(code: types.CodeType) -> tuple[str, ...]:
    starred = bool(code.co_flags & 0x4) + bool(code.co_flags & 0x8)
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + starred]


def _encloses(node: Any, places: list[tuple[int, int]]) -> bool:
    start, end = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
    return bool(places) and all(start <= place < end for place in places)


def _copy(node: Any) -> Any:
    """Several times quicker than `copy.deepcopy`."""
    if isinstance(node, list):
        return [_copy(each) for each in node]
    if not isinstance(node, ast.AST):
        return node
    made = type(node).__new__(type(node))
    vars(made).update({field: _copy(value) for field, value in vars(node).items()})
    return made


@functools.lru_cache(maxsize=32)
def _definitions(source: str) -> dict[tuple[int, str], list[Any]]:
    """Indexes a file's functions by first line and name. Of nested lambdas, the inner comes first."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return {}
    index: dict[tuple[int, str], list[Any]] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            first = node.decorator_list[0].lineno if node.decorator_list else node.lineno
            index.setdefault((first, node.name), []).append(node)
        elif isinstance(node, ast.Lambda):
            index.setdefault((node.lineno, "<lambda>"), []).insert(0, node)
    return index
