"""Writes scalars, histograms, images, audio and text for TensorBoard."""

from headrace._src.api.summary.kinds import (
    audio as audio,
    histogram as histogram,
    image as image,
    scalar as scalar,
    text as text,
)
from headrace._src.api.summary.writing import (
    SummaryWriter as SummaryWriter,
    create_file_writer as create_file_writer,
    create_noop_writer as create_noop_writer,
    flush as flush,
    graph as graph,
    record_if as record_if,
    should_record_summaries as should_record_summaries,
    trace_export as trace_export,
    trace_off as trace_off,
    trace_on as trace_on,
    write as write,
)
from headrace._src.base.namespace import public as _public

__getattr__, __dir__ = _public(__name__)
