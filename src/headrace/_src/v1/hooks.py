"""Hooks: code that a monitored session runs around each of its steps."""

from __future__ import annotations

import dataclasses
import os
import time
from typing import Any, NamedTuple

import numpy as np

from headrace._src.core.graph import default_graph
from headrace._src.v1 import logging
from headrace._src.v1.graphs import GraphKeys
from headrace._src.v1.mirror import tf
from headrace._src.v1.schedules import get_global_step
from headrace._src.v1.summaries import FileWriterCache

v1 = tf.compat.v1


class SessionRunArgs(NamedTuple):
    """What a hook adds to a call of `run`."""

    fetches: Any
    feed_dict: Any = None
    options: Any = None


class SessionRunValues(NamedTuple):
    """What a call of `run` gave for a hook's fetches."""

    results: Any
    options: Any
    run_metadata: Any


@dataclasses.dataclass
class SessionRunContext:
    """The call of `run` that a hook is being told of."""

    original_args: SessionRunArgs
    session: Any
    stop_requested: bool = False

    def request_stop(self) -> None:
        self.stop_requested = True


class SessionRunHook:
    """A subclass overrides the moments that it cares about."""

    def begin(self) -> None:
        """The last chance to add ops."""

    def after_create_session(self, session: Any, coord: Any) -> None:
        """The variables now have values."""

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs | None:
        """May return more to fetch or feed."""
        return None

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        """Gets what `before_run` asked for."""

    def end(self, session: Any) -> None:
        """The session is about to close, with no error."""


class SecondOrStepTimer:
    """Goes off at first, and then once in so many seconds or steps."""

    def __init__(self, every_secs: float | None = None, every_steps: int | None = None) -> None:
        if (every_secs is None) == (every_steps is None):
            raise ValueError("Exactly one of every_secs and every_steps should be provided.")
        self._seconds, self._steps = every_secs, every_steps
        self.reset()

    def reset(self) -> None:
        self._step: Any = None
        self._time = 0.0

    def should_trigger_for_step(self, step: int) -> bool:
        if self._step is None or self._step == step:
            return self._step is None
        return step >= self._step + self._steps if self._seconds is None else time.time() >= self._time + self._seconds

    def update_last_triggered_step(self, step: int) -> tuple[Any, Any]:
        """Returns the seconds and the steps since the last time, or two Nones."""
        now = time.time()
        elapsed = (None, None) if self._step is None else (now - self._time, step - self._step)
        self._step, self._time = step, now
        return elapsed

    def last_triggered_step(self) -> int | None:
        return self._step


class _Stepped(SessionRunHook):
    """A hook that acts on the global step's value after each run."""

    def begin(self) -> None:
        self._global_step = get_global_step()
        if self._global_step is None:
            raise RuntimeError(f"Global step should be created to use {type(self).__name__}.")

    def _step(self, session: Any) -> int:
        return int(session.run(self._global_step))


class StopAtStepHook(_Stepped):
    """Stops after `num_steps` more steps, or at `last_step`."""

    def __init__(self, num_steps: int | None = None, last_step: int | None = None) -> None:
        if (num_steps is None) == (last_step is None):
            raise ValueError("Exactly one of num_steps and last_step must be specified.")
        self._num_steps: Any = num_steps
        self._last_step: Any = last_step

    def after_create_session(self, session: Any, coord: Any) -> None:
        if self._last_step is None:
            self._last_step = self._step(session) + self._num_steps

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        if self._step(run_context.session) >= self._last_step:
            run_context.request_stop()


class StepCounterHook(_Stepped):
    """Logs the steps taken in a second, and writes that as a summary."""

    def __init__(
        self, every_n_steps: Any = 100, every_n_secs: Any = None, output_dir: Any = None, summary_writer: Any = None
    ) -> None:
        self._timer = SecondOrStepTimer(every_n_secs, every_n_steps)
        self._writer = summary_writer or output_dir and FileWriterCache.get(output_dir)

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        if self._timer.should_trigger_for_step(step := self._step(run_context.session)):
            seconds, steps = self._timer.update_last_triggered_step(step)
            if seconds:
                logging.info("global_step/sec: %g", steps / seconds)
                value = {"tag": "global_step/sec", "simple_value": steps / seconds}
                if self._writer:
                    self._writer.add_summary(v1.Summary(value=[value]), step)


class SummarySaverHook(_Stepped):
    """Writes `summary_op`, or the scaffold's, once in so many steps or seconds."""

    def __init__(
        self, save_steps: Any = None, save_secs: Any = None, output_dir: Any = None, summary_writer: Any = None,
        scaffold: Any = None, summary_op: Any = None,
    ) -> None:  # fmt: skip
        if (scaffold is None) == (summary_op is None):
            raise ValueError("Exactly one of scaffold or summary_op must be provided.")
        self._timer, self._scaffold, self._op = SecondOrStepTimer(save_secs, save_steps), scaffold, summary_op
        self._writer = summary_writer or output_dir and FileWriterCache.get(output_dir)

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs | None:
        self._at = self._step(run_context.session)
        wanted = self._op if self._scaffold is None else self._scaffold.summary_op
        due = self._writer and wanted is not None and self._timer.should_trigger_for_step(self._at)
        return SessionRunArgs(tf.nest.flatten(wanted)) if due else None

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        for summary in run_values.results or ():
            self._timer.update_last_triggered_step(self._at)
            self._writer.add_summary(summary, self._at)


class CheckpointSaverListener:
    """Is told of each save of a CheckpointSaverHook. `after_save` may return True to stop training."""

    def begin(self) -> None:
        """The last chance to add ops."""

    def before_save(self, session: Any, global_step_value: int) -> None:
        """A checkpoint is about to be written."""

    def after_save(self, session: Any, global_step_value: int) -> bool | None:
        """A checkpoint has been written."""
        return None

    def end(self, session: Any, global_step_value: int) -> None:
        """The session is about to close."""


class CheckpointSaverHook(_Stepped):
    """Saves at the start, once in so many steps or seconds, and at the end."""

    def __init__(
        self, checkpoint_dir: Any, save_secs: Any = None, save_steps: Any = None, saver: Any = None,
        checkpoint_basename: str = "model.ckpt", scaffold: Any = None, listeners: Any = None,
        save_graph_def: bool = True,
    ) -> None:  # fmt: skip
        if saver is not None and scaffold is not None:
            raise ValueError("You cannot provide both saver and scaffold.")
        self._folder, self._path = checkpoint_dir, os.path.join(checkpoint_dir, checkpoint_basename)
        self._timer, self._saver, self._scaffold = SecondOrStepTimer(save_secs, save_steps), saver, scaffold
        self._listeners, self._with_graph = listeners or (), save_graph_def

    def begin(self) -> None:
        super().begin()
        for listener in self._listeners:
            listener.begin()

    def after_create_session(self, session: Any, coord: Any) -> None:
        tf.io.gfile.makedirs(self._folder)
        if self._with_graph:
            tf.io.write_graph(session.graph, self._folder, "graph.pbtxt")
        self._save(session, self._step(session))

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        step = self._step(run_context.session)
        if self._timer.should_trigger_for_step(step) and self._save(run_context.session, step):
            run_context.request_stop()

    def end(self, session: Any) -> None:
        if (step := self._step(session)) != self._timer.last_triggered_step():
            self._save(session, step)
        for listener in self._listeners:
            listener.end(session, step)

    def _save(self, session: Any, step: int) -> bool:
        saver = (
            self._saver or getattr(self._scaffold, "saver", None) or session.graph.get_collection(GraphKeys.SAVERS)[0]
        )
        self._timer.update_last_triggered_step(step)
        for listener in self._listeners:
            listener.before_save(session, step)
        saver.save(session, self._path, step, write_meta_graph=self._with_graph)
        stops = [listener.after_save(session, step) for listener in self._listeners]
        return any(stops)


class LoggingTensorHook(SessionRunHook):
    """Logs the values of a dict or list of tensors once in so many runs or seconds, and maybe at the end."""

    def __init__(
        self, tensors: Any, every_n_iter: Any = None, every_n_secs: Any = None, at_end: bool = False,
        formatter: Any = None,
    ) -> None:  # fmt: skip
        if every_n_iter is not None and every_n_iter <= 0:
            raise ValueError(f"invalid every_n_iter={every_n_iter}.")
        only_at_end = at_end and every_n_iter is None and every_n_secs is None
        self._timer = None if only_at_end else SecondOrStepTimer(every_n_secs, every_n_iter)
        self._tensors = dict(sorted(tensors.items())) if isinstance(tensors, dict) else {x: x for x in tensors}
        self._at_end, self._formatter, self._runs = at_end, formatter, 0

    def begin(self) -> None:
        names = {tag: f"{x}:0" if isinstance(x, str) and ":" not in x else x for tag, x in self._tensors.items()}
        self._fetches, self._runs = [default_graph().as_graph_element(x) for x in names.values()], 0
        if self._timer:
            self._timer.reset()

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs | None:
        self._runs += 1
        if self._timer is None or not self._timer.should_trigger_for_step(self._runs):
            return None
        self._timer.update_last_triggered_step(self._runs)
        return SessionRunArgs(self._fetches)

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        if run_values.results is not None:
            self._log(run_values.results)

    def end(self, session: Any) -> None:
        if self._at_end:
            self._log(session.run(self._fetches))

    def _log(self, results: list[Any]) -> None:
        values = dict(zip(self._tensors, results))
        logging.info(self._formatter(values) if self._formatter else ", ".join(f"{k} = {v}" for k, v in values.items()))


class NanLossDuringTrainingError(RuntimeError):
    """The loss became NaN."""


class NanTensorHook(SessionRunHook):
    """Fails, or just stops, when the loss is NaN."""

    def __init__(self, loss_tensor: Any, fail_on_nan_loss: bool = True) -> None:
        self._loss, self._fails = loss_tensor, fail_on_nan_loss

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs:
        return SessionRunArgs(self._loss)

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        if np.isnan(run_values.results).any():
            if self._fails:
                raise NanLossDuringTrainingError("NaN loss during training.")
            run_context.request_stop()


class FeedFnHook(SessionRunHook):
    """Adds what `feed_fn()` returns to the feeds of each run."""

    def __init__(self, feed_fn: Any) -> None:
        self.feed_fn = feed_fn

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs:
        return SessionRunArgs(None, self.feed_fn())


class FinalOpsHook(SessionRunHook):
    """Runs `final_ops` at the end, and keeps their values."""

    def __init__(self, final_ops: Any, final_ops_feed_dict: Any = None) -> None:
        self._ops, self._feeds, self.final_ops_values = final_ops, final_ops_feed_dict, None

    def end(self, session: Any) -> None:
        if self._ops is not None:
            self.final_ops_values = session.run(self._ops, self._feeds)
