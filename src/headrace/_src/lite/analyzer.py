"""tf.lite.experimental.Analyzer: a model's operators and tensors as text."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import Any

from headrace._src.lite.interpreter import content_of
from headrace._src.lite.model import Model, Tensor, read


def _listed(indices: Sequence[int], subgraph: int) -> str:
    return ", ".join("-1" if index < 0 else f"T#{subgraph}_{index}" if subgraph else f"T#{index}" for index in indices)


def _tensor(tensor: Tensor) -> str:
    shape = f"shape_signature:{tensor.shape_signature}" if tensor.shape_signature else f"shape:{tensor.shape}"
    stored = "" if tensor.data is None else f" RO {len(tensor.data)} bytes"
    return f"({tensor.name}) {shape}, type:{tensor.type}{stored}"


def _lines(model: Model, size: int) -> Iterator[str]:
    yield f"The model has {len(model.subgraphs)} subgraph(s). T# stands for a tensor.\n"
    for at, body in enumerate(model.subgraphs):
        yield f"Subgraph#{at} {body.name}({_listed(body.inputs, at)}) -> [{_listed(body.outputs, at)}]"
        for number, op in enumerate(body.operators):
            called = [f", Subgraph#{index}" for index in op.subgraphs]
            yield f"  Op#{number} {op.name}({_listed(op.inputs, at)}{''.join(called)}) -> [{_listed(op.outputs, at)}]"
        yield f"\nTensors of Subgraph#{at}"
        yield from (f"  {_listed([index], at)}{_tensor(tensor)}" for index, tensor in enumerate(body.tensors))
        yield ""
    for number, signature in enumerate(model.signatures):
        yield f"Signature#{number} key: {signature.key!r}\n- Subgraph: Subgraph#{signature.subgraph}"
        for title, names in (("Inputs", signature.inputs), ("Outputs", signature.outputs)):
            yield f"- {title}:"
            yield from (f"    {name!r} : {_listed([index], signature.subgraph)}" for name, index in names.items())
        yield ""
    stored = sum(map(len, {id(x.data): x.data for body in model.subgraphs for x in body.tensors if x.data}.values()))
    yield f"              Model size: {size:10} bytes"
    yield f"    Non-data buffer size: {size - stored:10} bytes ({1 - stored / size:.2%})"
    yield f"  Total data buffer size: {stored:10} bytes ({stored / size:.2%})"


class Analyzer:
    """Describes .tflite models."""

    @staticmethod
    def analyze(
        model_path: str | os.PathLike[str] | None = None, model_content: bytes | None = None,
        gpu_compatibility: bool = False, **kwargs: Any,
    ) -> None:  # fmt: skip
        """Prints a model's subgraphs, tensors, signatures and size."""
        if gpu_compatibility or any(kwargs.values()):
            asked = ["gpu_compatibility"] * gpu_compatibility + [name for name, value in kwargs.items() if value]
            raise NotImplementedError(f"headrace's Analyzer does not have {', '.join(asked)}.")
        content = content_of(model_path, model_content)
        print(f"=== {model_path or 'TFLite ModelAnalyzer'} ===\n", *_lines(read(content), len(content)), sep="\n")
