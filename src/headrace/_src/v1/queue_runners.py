"""Threads that keep a session's queues full."""

from __future__ import annotations

import contextlib
import threading
from typing import Any

from headrace._src.api.coordinator import Coordinator
from headrace._src.api.session import get_default_session
from headrace._src.base import errors
from headrace._src.v1.graphs import GraphKeys, add_to_collection


class QueueRunner:
    """Runs each of `enqueue_ops` over and over on a thread of its own, and closes the queue when all have ended."""

    def __init__(
        self, queue: Any = None, enqueue_ops: Any = None, close_op: Any = None, cancel_op: Any = None,
        queue_closed_exception_types: Any = None,
    ) -> None:  # fmt: skip
        if queue is None or not enqueue_ops:
            raise ValueError("Must provide queue and enqueue_ops.")
        self.queue, self.enqueue_ops, self.name = queue, enqueue_ops, queue.queue_ref.op.name
        self.close_op, self.cancel_op = close_op or queue.close(), cancel_op or queue.close(True)
        self.queue_closed_exception_types = tuple(queue_closed_exception_types or [errors.OutOfRangeError])
        self.exceptions_raised: list[Exception] = []

    def create_threads(self, sess: Any, coord: Any = None, daemon: bool = False, start: bool = False) -> list[Any]:
        """Returns the threads. With `coord`, one more cancels the queue when it is asked to stop."""
        stop, remaining = coord or Coordinator(), list(self.enqueue_ops)

        def fill(enqueue: Any) -> None:
            try:
                with contextlib.suppress(*self.queue_closed_exception_types):
                    while not stop.should_stop():
                        sess.run(enqueue)
                remaining.pop()
                if not remaining:
                    sess.run(self.close_op)
            except Exception as error:
                if coord is not None:
                    coord.request_stop(error)
                elif not sess._closed:
                    self.exceptions_raised.append(error)
                    raise

        def cancel() -> None:
            stop.wait_for_stop()
            with contextlib.suppress(RuntimeError):  # Closing the session has cancelled it already.
                sess.run(self.cancel_op)

        threads = [threading.Thread(target=fill, args=(enqueue,), daemon=daemon) for enqueue in self.enqueue_ops]
        threads += [threading.Thread(target=cancel, daemon=daemon)] * (coord is not None)
        for thread in threads:
            stop.register_thread(thread)
            if start:
                thread.start()
        return threads


def add_queue_runner(qr: QueueRunner, collection: str = GraphKeys.QUEUE_RUNNERS) -> None:
    """Adds a runner to those that `start_queue_runners` starts."""
    add_to_collection(collection, qr)


def start_queue_runners(
    sess: Any = None, coord: Any = None, daemon: bool = True, start: bool = True,
    collection: str = GraphKeys.QUEUE_RUNNERS,
) -> list[Any]:  # fmt: skip
    """Starts the threads of all the graph's queue runners, and returns them."""
    if (sess := sess or get_default_session()) is None:
        raise ValueError("Cannot start queue runners: no default session is registered, and `sess` was not given.")
    runners = sess.graph.get_collection(collection)
    return [thread for runner in runners for thread in runner.create_threads(sess, coord, daemon, start)]
