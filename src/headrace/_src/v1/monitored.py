"""Sessions that initialize or restore their variables, and run hooks."""

from __future__ import annotations

from typing import Any

from headrace._src.api.coordinator import Coordinator
from headrace._src.api.session import Session
from headrace._src.base import deadlines, errors
from headrace._src.core.graph import default_graph
from headrace._src.v1 import variables
from headrace._src.v1.graphs import GraphKeys
from headrace._src.v1.hooks import (
    CheckpointSaverHook,
    SessionRunArgs,
    SessionRunContext,
    SessionRunValues,
    StepCounterHook,
    SummarySaverHook,
)
from headrace._src.v1.mirror import tf
from headrace._src.v1.queue_runners import start_queue_runners
from headrace._src.v1.saver import Saver
from headrace._src.v1.summaries import merge_all

_DEFAULT: Any = object()


class Scaffold:
    """The ops that start and save a model. `finalize` makes those that were not given."""

    def __init__(
        self, init_op: Any = None, init_feed_dict: Any = None, init_fn: Any = None, ready_op: Any = None,
        ready_for_local_init_op: Any = None, local_init_op: Any = None, summary_op: Any = None, saver: Any = None,
        copy_from_scaffold: Any = None, local_init_feed_dict: Any = None,
    ) -> None:  # fmt: skip
        given = dict(
            init_op=init_op, init_feed_dict=init_feed_dict, _user_init_fn=init_fn, ready_op=ready_op, saver=saver,
            ready_for_local_init_op=ready_for_local_init_op, local_init_op=local_init_op, summary_op=summary_op,
            local_init_feed_dict=local_init_feed_dict,
        )  # fmt: skip
        for field, value in given.items():
            setattr(self, field, getattr(copy_from_scaffold, field, None) if value is None else value)
        start = vars(self)["_user_init_fn"]
        self.init_fn = start and (lambda session: start(self, session))

    @staticmethod
    def get_or_default(arg_name: str, collection_key: str, default_constructor: Any) -> Any:
        """Returns a collection's one item, making it if there is none."""
        found = default_graph().get_collection(collection_key)
        if len(found) > 1:
            raise RuntimeError(
                f"More than one item in the collection {collection_key!r}: give the Scaffold {arg_name}."
            )
        made = found[0] if found else default_constructor()
        if not found and made is not None:
            default_graph().add_to_collection(collection_key, made)
        return made

    @staticmethod
    def default_local_init_op() -> Any:
        return tf.group(variables.local_variables_initializer(), variables.tables_initializer())

    def finalize(self) -> Scaffold:
        """Makes the missing ops, and then makes the graph read-only."""
        report = variables.report_uninitialized_variables
        for field, make in dict(
            init_op=variables.global_variables_initializer, ready_op=report, local_init_op=self.default_local_init_op,
            ready_for_local_init_op=lambda: report(variables.global_variables()), summary_op=merge_all,
            saver=lambda: Saver(allow_empty=True),
        ).items():  # fmt: skip
            if getattr(self, field) is None:
                setattr(self, field, self.get_or_default(field, GraphKeys.SAVERS if field == "saver" else field, make))
        default_graph().finalize()
        return self


class SessionCreator:
    """Makes the session of a MonitoredSession."""

    def create_session(self) -> Session:
        raise NotImplementedError


class ChiefSessionCreator(SessionCreator):
    """Restores the variables from a checkpoint if there is one, and otherwise initializes them."""

    def __init__(
        self, scaffold: Any = None, master: str = "", config: Any = None, checkpoint_dir: Any = None,
        checkpoint_filename_with_path: Any = None,
    ) -> None:  # fmt: skip
        if checkpoint_dir and checkpoint_filename_with_path:
            raise ValueError("Can not provide both checkpoint_dir and checkpoint_filename_with_path.")
        self._scaffold: Any = scaffold or Scaffold()
        self._master, self._config = master, config
        self._folder, self._path = checkpoint_dir, checkpoint_filename_with_path

    def create_session(self) -> Session:
        scaffold, session = self._scaffold.finalize(), Session(self._master, config=self._config)
        saved = self._folder and tf.train.get_checkpoint_state(self._folder)
        if saved or self._path:
            scaffold.saver.restore(session, self._path or saved.model_checkpoint_path)
            scaffold.saver.recover_last_checkpoints(saved.all_model_checkpoint_paths if saved else ())
        else:
            session.run(scaffold.init_op, scaffold.init_feed_dict)
            if scaffold.init_fn:
                scaffold.init_fn(session)
        if not (missing := session.run(scaffold.ready_for_local_init_op)).size:
            session.run(scaffold.local_init_op, scaffold.local_init_feed_dict)
            missing = session.run(scaffold.ready_op)
        if missing.size:
            raise RuntimeError(f"Init operations did not make model ready. Variables not initialized: {missing}")
        return session


class MonitoredSession:
    """A session that is ready when made, runs hooks around each step, and ends quietly when its input does."""

    def __init__(self, session_creator: Any = None, hooks: Any = None, stop_grace_period_secs: float = 120) -> None:
        self._hooks, self._grace, self._stopped = list(hooks or ()), stop_grace_period_secs, False
        self._was_finalized, self._coordinator = default_graph().finalized, Coordinator()
        for hook in self._hooks:
            hook.begin()
        self._session = (session_creator or ChiefSessionCreator()).create_session()
        self.graph = self._session.graph
        start_queue_runners(self._session, self._coordinator)
        for hook in self._hooks:
            hook.after_create_session(self._session, self._coordinator)

    def should_stop(self) -> bool:
        self._coordinator.raise_requested_exception()
        return self._stopped or self._session._closed or self._coordinator.should_stop()

    def run(self, fetches: Any, feed_dict: Any = None, options: Any = None, run_metadata: Any = None) -> Any:
        """`Session.run`, with what the hooks add."""
        if self._stopped:
            raise RuntimeError("Run called even after should_stop requested.")
        context = SessionRunContext(SessionRunArgs(fetches, feed_dict), self._session)
        requests = [hook.before_run(context) or SessionRunArgs(None) for hook in self._hooks]
        feeds = [pair for each in (*requests, context.original_args) for pair in (each.feed_dict or {}).items()]
        if len(dict(feeds)) < len(feeds):
            raise RuntimeError("Same tensor is fed by two hooks, or by a hook and the user.")
        extra = {place: each.fetches for place, each in enumerate(requests) if each.fetches is not None}
        options = max([options, *(each.options for each in requests)], key=lambda x: deadlines.timeout_of(x, None))
        try:
            result, found = self._session.run([fetches, extra], dict(feeds), options, run_metadata)
        except errors.OpError:
            self._coordinator.raise_requested_exception()  # A failure on another thread is the likelier cause.
            raise
        for place, hook in enumerate(self._hooks):
            hook.after_run(context, SessionRunValues(found.get(place), options, run_metadata))
        self._stopped = context.stop_requested
        return result

    def close(self, run_hooks: bool = True) -> None:
        """Ends the hooks, stops the threads and closes the session."""
        if self._session._closed:
            raise RuntimeError("Session is already closed.")
        try:
            for hook in self._hooks if run_hooks else ():
                hook.end(self._session)
        finally:
            self._coordinator.request_stop()
            self._session.close()
            self.graph.finalized = self._was_finalized
            self._coordinator.join(stop_grace_period_secs=self._grace, ignore_live_threads=True)

    def __enter__(self) -> MonitoredSession:
        return self

    def __exit__(self, kind: Any, *error: Any) -> bool:
        clean = kind in (None, errors.OutOfRangeError, StopIteration)
        self.close(clean)
        return clean


class SingularMonitoredSession(MonitoredSession):
    """A MonitoredSession that makes its own session, and lets others have it."""

    def __init__(
        self, hooks: Any = None, scaffold: Any = None, master: str = "", config: Any = None, checkpoint_dir: Any = None,
        stop_grace_period_secs: float = 120, checkpoint_filename_with_path: Any = None,
    ) -> None:  # fmt: skip
        creator = ChiefSessionCreator(scaffold, master, config, checkpoint_dir, checkpoint_filename_with_path)
        super().__init__(creator, hooks, stop_grace_period_secs)

    def raw_session(self) -> Session:
        return self._session


def _period(steps: Any, seconds: Any, default: tuple[Any, Any]) -> tuple[Any, Any]:
    given = tuple(None if value is _DEFAULT else value or None for value in (steps, seconds))
    return default if steps is _DEFAULT and seconds is _DEFAULT else given  # type: ignore[return-value]


def MonitoredTrainingSession(
    master: str = "", is_chief: bool = True, checkpoint_dir: Any = None, scaffold: Any = None, hooks: Any = None,
    chief_only_hooks: Any = None, save_checkpoint_secs: Any = _DEFAULT, save_summaries_steps: Any = _DEFAULT,
    save_summaries_secs: Any = _DEFAULT, config: Any = None, stop_grace_period_secs: float = 120,
    log_step_count_steps: int | None = 100, max_wait_secs: float = 7200, save_checkpoint_steps: Any = _DEFAULT,
    summary_dir: Any = None, save_graph_def: bool = True,
) -> MonitoredSession:  # fmt: skip
    """A MonitoredSession that resumes from `checkpoint_dir`, and writes checkpoints and summaries there."""
    if not is_chief:
        raise NotImplementedError("is_chief=False is not supported: a session runs in this process only.")
    scaffold, added = scaffold or Scaffold(), list(chief_only_hooks or ())
    summaries = _period(save_summaries_steps, save_summaries_secs, (100, None))
    steps, seconds = _period(save_checkpoint_steps, save_checkpoint_secs, (None, 600))
    if (summary_dir := summary_dir or checkpoint_dir) and log_step_count_steps:
        added.append(StepCounterHook(log_step_count_steps, output_dir=summary_dir))
    if summary_dir and any(summaries):
        added.append(SummarySaverHook(*summaries, summary_dir, scaffold=scaffold))
    if checkpoint_dir and (steps or seconds):
        added.append(
            CheckpointSaverHook(checkpoint_dir, seconds, steps, scaffold=scaffold, save_graph_def=save_graph_def)
        )
    creator = ChiefSessionCreator(scaffold, master, config, checkpoint_dir)
    return MonitoredSession(creator, [*added, *(hooks or ())], stop_grace_period_secs)
