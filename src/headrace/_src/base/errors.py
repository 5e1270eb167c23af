"""TensorFlow's exception types, one for each status code."""

from __future__ import annotations

from typing import Any

(
    OK, CANCELLED, UNKNOWN, INVALID_ARGUMENT, DEADLINE_EXCEEDED, NOT_FOUND, ALREADY_EXISTS,
    PERMISSION_DENIED, RESOURCE_EXHAUSTED, FAILED_PRECONDITION, ABORTED, OUT_OF_RANGE, UNIMPLEMENTED,
    INTERNAL, UNAVAILABLE, DATA_LOSS, UNAUTHENTICATED,
) = range(17)  # fmt: skip


class OpError(Exception):
    """An op failed while running. `op` is the graph's Operation, where there is one."""

    error_code = UNKNOWN
    located = False  # Whether the message already says which op failed, and where.

    def __init__(self, node_def: Any, op: Any, message: str, *args: Any) -> None:
        super().__init__(node_def, op, message, *args)
        self.node_def, self.op, self.message = node_def, op, message
        self.experimental_payloads: dict[Any, Any] = {}
        for extra in args:
            if isinstance(extra, dict):
                self.experimental_payloads = extra
            else:
                self.error_code = extra

    @classmethod
    def of(cls, message: str) -> OpError:
        """Builds the error from a message alone; dispatch adds the op and the user's line."""
        return cls(None, None, message)

    def __str__(self) -> str:
        return self.message


class OperatorNotAllowedInGraphError(TypeError):
    """A symbolic tensor was used where Python needs its value."""


class InaccessibleTensorError(ValueError):
    """A tensor was used outside the function that made it."""


class CancelledError(OpError):
    """The work was cancelled."""

    error_code = CANCELLED


class UnknownError(OpError):
    """A failure that fits no other type."""

    error_code = UNKNOWN


class InvalidArgumentError(OpError):
    """An op was given a shape, type or value that it cannot take."""

    error_code = INVALID_ARGUMENT


class DeadlineExceededError(OpError):
    """The work did not finish in time."""

    error_code = DEADLINE_EXCEEDED


class NotFoundError(OpError):
    """A file, resource or op does not exist."""

    error_code = NOT_FOUND


class AlreadyExistsError(OpError):
    """What was to be created is already there."""

    error_code = ALREADY_EXISTS


class PermissionDeniedError(OpError):
    """The caller may not do this."""

    error_code = PERMISSION_DENIED


class ResourceExhaustedError(OpError):
    """Memory, disk space or another resource ran out."""

    error_code = RESOURCE_EXHAUSTED


def out_of_memory(error: MemoryError) -> OpError:
    """What users see for an allocation that could not be met."""
    return ResourceExhaustedError.of(f"Out of memory: {error}")


class FailedPreconditionError(OpError):
    """The program is not in the state that the op needs."""

    error_code = FAILED_PRECONDITION


class AbortedError(OpError):
    """The work was given up because of other work."""

    error_code = ABORTED


class OutOfRangeError(OpError):
    """The end of the input was passed."""

    error_code = OUT_OF_RANGE


class UnimplementedError(OpError):
    """The op does not support this case."""

    error_code = UNIMPLEMENTED


class InternalError(OpError):
    """One of headrace's own invariants is broken."""

    error_code = INTERNAL


class UnavailableError(OpError):
    """A service or worker cannot be reached for now."""

    error_code = UNAVAILABLE


class DataLossError(OpError):
    """Stored data is damaged or cut short."""

    error_code = DATA_LOSS


class UnauthenticatedError(OpError):
    """The caller has no valid credentials."""

    error_code = UNAUTHENTICATED
