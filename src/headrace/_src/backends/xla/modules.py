"""Runs StableHLO modules that JAX has serialized. This leans on JAX's inner workings, so its versions are pinned."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace._src.backends.xla import client

_TOKEN = "!stablehlo.token"
_ELEMENTS = {"b": "i1", "i": "i{}", "u": "ui{}", "f": "f{}", "V": "bf{}"}


def _type(shape: tuple[int, ...], dtype: np.dtype) -> str:
    bits = 8 * dtype.itemsize
    element = f"complex<f{bits // 2}>" if dtype.kind == "c" else _ELEMENTS[dtype.kind].format(bits)
    return f"tensor<{''.join(f'{size}x' for size in shape)}{element}>"


def _caller(inputs: list[str], outputs: list[str], given: list[str], platform: int | None) -> str:
    """A `main` for arguments of the `given` types, which supplies the platform's index and any tokens."""
    lines, rest = [], iter(enumerate(given))
    for at, wanted in enumerate(inputs):
        if at == 0 and platform is not None:
            lines.append(f"%x{at} = stablehlo.constant dense<{platform}> : {wanted}")
        elif wanted == _TOKEN:
            lines.append(f"%x{at} = stablehlo.create_token : {wanted}")
        elif argument := next(rest, None):
            if argument[1].rpartition("x")[2].removeprefix("tensor<") != wanted.rpartition("x")[2].removeprefix(
                "tensor<"
            ):
                raise ValueError(f"The module's argument {argument[0]} is {wanted}, but was given {argument[1]}")
            lines.append(f"%x{at} = stablehlo.convert %a{argument[0]} : ({argument[1]}) -> {wanted}")
    if len(lines) < len(inputs) or next(rest, None):
        raise ValueError(f"The module takes {', '.join(inputs)}, but was given {', '.join(given)}")
    signature = f"({', '.join(inputs)}) -> ({', '.join(outputs)})"
    call = f"func.call @wrapped_main({', '.join(f'%x{at}' for at in range(len(inputs)))}) : {signature}"
    kept = {f"%y#{at}": kind for at, kind in enumerate(outputs) if kind != _TOKEN}
    returned = f"{', '.join(kept)} : {', '.join(kept.values())}" if kept else ""
    return f"""
        func.func public @main({", ".join(f"%a{at}: {kind}" for at, kind in enumerate(given))})
            -> ({", ".join(kept.values())}) {{
          {" ".join(lines)}
          {f"%y:{len(outputs)} = " if outputs else ""}{call}
          func.return {returned}
        }}
        func.func private @wrapped_main{signature}"""


@functools.lru_cache(256)
def _compile(serialized: bytes, forms: tuple[Any, ...], platform: int | None, device: Any) -> Any:
    from jax._src.interpreters import mlir
    from jax._src.lib import _jax, lapack
    from jax.extend.backend import get_compile_options
    from jaxlib.mlir import ir

    with mlir.make_ir_context() as context, ir.Location.unknown():
        try:
            module = _jax.mlir.deserialize_portable_artifact(serialized, context=context)
            symbols = ir.SymbolTable(module.operation)
            main: Any = symbols["main"]
            types = [list(map(str, kinds)) for kinds in (main.type.inputs, main.type.results)]
            caller = ir.Module.parse(_caller(types[0], types[1], [_type(*form) for form in forms], platform))
            symbols.set_symbol_name(main, "wrapped_main")
            symbols.set_visibility(main, "private")
            module.body.append(caller.body.operations[0])
            module = mlir.refine_polymorphic_shapes(module)
        except (ValueError, KeyError, ir.MLIRError, client.Failure) as error:
            raise ValueError(f"The StableHLO module cannot run on these inputs: {error.__cause__ or error}") from None
    if b"lapack_" in serialized:  # JAX does this as it lowers a factorisation. Without it the call would crash.
        lapack._lapack.initialize()
    options = get_compile_options(1, 1, np.array([[device.id]]))
    options.executable_build_options.use_shardy_partitioner = True
    return device.client.compile_and_load(mlir.module_to_bytecode(module), [device], options)


def call(serialized: bytes, arrays: Sequence[Any], platform: int | None, device: Any) -> list[Any]:
    """Takes host arrays or buffers, and returns buffers. `platform` is for a module that was made for several."""
    with client.using_xla():
        executable = _compile(serialized, tuple((x.shape, x.dtype) for x in arrays), platform, device)
        return executable.execute([client.jax.device_put(x, device) for x in arrays])
