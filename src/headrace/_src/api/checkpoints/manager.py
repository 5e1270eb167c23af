"""tf.train.CheckpointManager: numbered saves in one folder, of which only the newest are kept."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from typing import Any

from headrace._src.api.checkpoints import folders
from headrace._src.api.checkpoints.checkpoint import Checkpoint, number_of
from headrace._src.api.distribute import chiefs_turn
from headrace._src.base import files


class CheckpointManager:
    """Keeps `max_to_keep` saves, or all for None. It takes over those that an earlier manager listed."""

    def __init__(
        self, checkpoint: Checkpoint, directory: Any, max_to_keep: int | None,
        keep_checkpoint_every_n_hours: float | None = None, checkpoint_name: str = "ckpt", step_counter: Any = None,
        checkpoint_interval: int | None = None, init_fn: Callable[[], Any] | None = None,
        last_checkpoint_step: int | None = None,
    ) -> None:  # fmt: skip
        if max_to_keep is not None and max_to_keep <= 0:
            raise ValueError(f"Expected a positive integer or `None` for `max_to_keep`, got {max_to_keep}.")
        if checkpoint_interval is not None and step_counter is None:
            raise ValueError("`step_counter` should be passed if `checkpoint_interval` is not None.")
        self._checkpoint, self._directory, self._init_fn = checkpoint, os.fsdecode(directory), init_fn
        self._prefix = files.join(directory, checkpoint_name)
        self._max_to_keep, self._hours = max_to_keep, keep_checkpoint_every_n_hours
        self._step_counter, self._interval, self._last_step = step_counter, checkpoint_interval, last_checkpoint_step
        listing, now = folders.get_checkpoint_state(directory), time.time()
        self._latest = None if listing is None else listing.model_checkpoint_path
        self._preserved_at = now - 1 if listing is None else min(listing.last_preserved_timestamp, now)
        found = zip(listing.all_model_checkpoint_paths, listing.all_model_checkpoint_timestamps) if listing else ()
        self._times = {path: min(at, now) for path, at in found if min(at, now) > self._preserved_at}

    @property
    def checkpoint(self) -> Checkpoint:
        return self._checkpoint

    @property
    def directory(self) -> str:
        return self._directory

    @property
    def checkpoint_interval(self) -> int | None:
        return self._interval

    @property
    def latest_checkpoint(self) -> str | None:
        return self._latest

    @property
    def checkpoints(self) -> list[str]:
        """The saves that it may yet delete, oldest first."""
        return list(self._times)

    def _is_due(self, step: int, check_interval: bool) -> bool:
        if self._last_step is None or self._interval is None:
            return True
        return step != self._last_step and not (check_interval and step < self._last_step + self._interval)

    def save(self, checkpoint_number: Any = None, check_interval: bool = True, options: Any = None) -> str | None:
        """Saves, and returns the prefix; or None if `checkpoint_interval` steps have not passed."""
        step = 0 if self._interval is None else number_of(self._step_counter)
        if not self._is_due(step, check_interval):
            return None
        number = self._checkpoint._count()
        if checkpoint_number is not None:
            number = number_of(checkpoint_number) if hasattr(checkpoint_number, "__tf_tensor__") else checkpoint_number
        path = self._checkpoint.write(f"{self._prefix}-{int(number)}", options)
        times = {other: at for other, at in self._times.items() if os.path.normpath(other) != os.path.normpath(path)}
        times[path], preserved_at, expired = time.time(), self._preserved_at, []
        for old in list(times)[: -self._max_to_keep] if self._max_to_keep else ():
            at = times.pop(old)
            if self._hours and at - self._hours * 3600 >= preserved_at:
                preserved_at = at
            else:
                expired.append(old)
        with chiefs_turn(self._checkpoint._self_cluster) as writes:
            if writes:
                folders.update_checkpoint_state(
                    self._directory, path, list(times), None, list(times.values()), preserved_at, relative=True
                )
            self._times, self._preserved_at, self._latest, self._last_step = times, preserved_at, path, step
            for old in expired if writes else ():  # Only now, so that the list never names a checkpoint that is gone.
                folders.remove_checkpoint(old)
        return path

    def restore_or_initialize(self) -> str | None:
        """Restores the newest save and returns its prefix, or with none calls `init_fn`."""
        if self._latest is not None:
            self._checkpoint.restore(self._latest)
            if self._interval is not None:
                self._last_step = number_of(self._step_counter)
        elif self._init_fn is not None:
            self._init_fn()
        return self._latest

    def sync(self) -> None:
        """Waits for saves under way, of which there never are any."""
