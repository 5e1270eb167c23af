"""Reading ahead on a thread, for as long as the elements are slow enough to pay for the hand-over."""

from __future__ import annotations

import collections
import threading
import time
from typing import Any

from headrace._src.base.traceme import TraceMe, new_link
from headrace._src.core.graph import run_eagerly_here
from headrace._src.data.plan import AUTOTUNE, Plan, Settings, Stage, same_count, stage
from headrace._src.data.rows import size_in_bytes
from headrace._src.data.stages.workers import Crew, cut_short
from headrace._src.data.structure import Element
from headrace._src.ops.random.shares import Share

_SLOW_SECONDS = 300e-6  # A hand-over between threads costs some tens of microseconds.
_SLOW_RUN, _FAST_RUN = 3, 16
_TUNED_ELEMENTS = 8


class Pace:
    """Decides from how long recent elements took whether threads are worth using."""

    def __init__(self, threaded: bool) -> None:
        self.threaded, self.against = threaded, 0

    def record(self, seconds: float) -> None:
        self.against = 0 if (seconds > _SLOW_SECONDS) is self.threaded else self.against + 1
        if self.against >= (_FAST_RUN if self.threaded else _SLOW_RUN):
            self.threaded, self.against = not self.threaded, 0


class Feed(Crew):
    """What a consumer shares with its thread. `items` holds elements and errors, each with its size."""

    def __init__(self, source: Any, capacity: int, memory: float, threaded: bool) -> None:
        self.source, self.capacity, self.memory, self.pace = source, capacity, memory, Pace(threaded)
        self.items: collections.deque[tuple[Any, int]] = collections.deque()
        self.changed = threading.Condition()
        self.held = 0
        self.link = new_link()  # In a profile, that of the first of `items`.
        self.running = self.producing = self.closed = False
        self.share: Share | None = None  # How far it reads ahead must not decide what others draw.

    def read(self) -> Element:
        return next(self.source) if self.share is None else self.share.call(next, self.source)

    def launch(self) -> None:
        try:
            self.running = self.producing = True
            self.hire(self._work, "tf.data prefetch")
        except RuntimeError:  # No more threads can start.
            self.running = self.producing = self.pace.threaded = False

    @property
    def busy(self) -> bool:
        return self.producing or self.running and not self.closed and not self.is_full()

    def is_full(self) -> bool:
        return len(self.items) >= self.capacity or self.held > self.memory

    def _work(self) -> None:
        run_eagerly_here()
        with self.changed:
            going, link = True, self.link + len(self.items) - 1
        while going:
            began, link = time.perf_counter(), link + 1
            try:
                with TraceMe("PrefetchProduce", kind="stage", level=2) as span:
                    span.produce(link)
                    item: Any = self.read()
                self.pace.record(time.perf_counter() - began)
                size = size_in_bytes(item)
            except BaseException as error:  # The consumer raises it when its turn comes.
                item, size = error, 0
            if isinstance(item, StopIteration):
                item, self.source, self.pace.threaded = StopIteration(), iter(()), False
            with self.changed:
                self.items.append((item, size))
                self.held += size
                self.running = going = self.pace.threaded
                self.changed.notify_all()
                while going and not self.closed and self.is_full():
                    self.producing = False
                    self.changed.wait()
                self.producing = going = going and not self.closed

    def take(self) -> Element:
        with TraceMe("PrefetchConsume", kind="input", level=2) as span, self.changed:
            while not self.items and not self.closed:
                self.changed.wait()
            if self.closed:
                raise StopIteration
            item, size = self.items.popleft()
            span.consume(self.link)
            self.held, self.link = self.held - size, self.link + 1
            self.changed.notify_all()
        if isinstance(item, BaseException):
            try:
                raise item
            finally:
                del item  # The traceback holds this frame, and a cycle would delay shutdown.
        return item

    def close(self) -> None:
        with self.changed:
            self.closed = True
            self.items.clear()
            self.changed.notify_all()

    def forget_threads(self) -> None:
        if self.producing:
            self.source = iter(_raise_cut_short, None)
        self.changed, self.running, self.producing = threading.Condition(), False, False


def _raise_cut_short() -> None:
    raise cut_short()


class ReadAhead:
    """Reads `source` ahead by up to `size` elements. The thread knows only the feed, so dropping this stops it."""

    def __init__(self, source: Any, size: int, settings: Settings) -> None:
        if size == AUTOTUNE:
            self.feed = Feed(source, _TUNED_ELEMENTS, settings.memory, not settings.tuned)
        else:
            self.feed = Feed(source, size, float("inf"), True)

    @classmethod
    def of(cls, plan: Plan, size: int, settings: Settings) -> ReadAhead:
        share = Share(plan.streams) if plan.streams else None
        ahead = cls(share.call(plan.open, settings) if share else plan.open(settings), size, settings)
        ahead.feed.share = share
        return ahead

    def wake(self) -> None:
        feed = self.feed
        if feed.pace.threaded and not feed.running:
            feed.launch()

    def __iter__(self) -> ReadAhead:
        return self

    def __next__(self) -> Element:
        feed = self.feed
        try:
            if feed.running or feed.items:  # In this order: the thread adds its last item before it stops.
                return feed.take()
            began = time.perf_counter()
            element = feed.read()
        except StopIteration:
            if feed.share is not None:
                feed.share.give_back()
            raise
        feed.pace.record(time.perf_counter() - began)
        if feed.pace.threaded:
            self.wake()
        return element

    def __del__(self) -> None:
        if self.feed.running:
            self.feed.close()


@stage("PrefetchDataset(input_dataset: variant, buffer_size: int64)", slack_period=0, legacy_autotune=True,
       buffer_size_min=0)  # fmt: skip
class Prefetch(Stage):
    cardinality = staticmethod(same_count)

    @staticmethod
    def prepare(plan: Plan) -> None:
        if plan.buffer_size < AUTOTUNE:
            raise ValueError(f"buffer_size must be at least 0, or AUTOTUNE, but is {plan.buffer_size}.")

    def __new__(cls, plan: Plan, settings: Settings) -> Any:
        if settings.sequential or not plan.buffer_size or plan.count_of_elements in (0, 1):
            return plan.input_dataset.open(settings)
        return ReadAhead.of(plan.input_dataset, plan.buffer_size, settings)
