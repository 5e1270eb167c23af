"""Captures a profile from a running job: `tf.profiler.experimental.server` and `client`.

The calls are those of TensorFlow's ProfilerService. Our client posts their messages over HTTP. XProf's speaks gRPC,
which the same port passes on to a gRPC server if `grpcio` is installed. The job sends its profile back, and writes
no file.
"""

from __future__ import annotations

import contextlib
import functools
import http.client
import http.server
import logging
import os
import re
import select
import socket
import threading
import time
import urllib.parse
from collections.abc import Callable
from concurrent import futures
from typing import Any

from google.protobuf.message import DecodeError

from headrace._src.base import errors
from headrace._src.profiler.session import ProfilerOptions, Session, check_options
from headrace._src.protos import profile as messages

_SERVICE = "tensorflow.ProfilerService"
_LOOPBACK = "127.0.0.1"
_CONTENT_TYPE = "application/x-protobuf"  # A web page cannot post this to another origin.
_ENDINGS = ("xplane.pb", "trace.json.gz")
_MOST_REQUEST_BYTES = 1 << 16
_GRACE_SECONDS = 120  # For the job to put its profile together.
_LEVELS = ("host_tracer_level", "python_tracer_level", "device_tracer_level")
_servers: dict[int, Any] = {}


def _record(options: ProfilerOptions, milliseconds: int) -> Any:
    from headrace._src.profiler.timeline import Timeline

    session = Session(options, thread=threading.main_thread())
    try:
        time.sleep(milliseconds / 1000)
    finally:
        session.stop()
    return Timeline(session)


def _profile(data: bytes) -> bytes:
    from headrace._src.profiler import export

    request = messages.ProfileRequest.FromString(data)
    given = {name: getattr(request.opts, name) for name in _LEVELS if request.opts.version}
    delay = max(request.opts.start_timestamp_ns - time.time_ns(), 0) // 1_000_000
    timeline = _record(ProfilerOptions(**given, delay_ms=delay), request.opts.duration_ms or request.duration_ms)
    parts = [{"name": name, "data": part} for name, part in export.contents(timeline).items()]
    return messages.ProfileResponse(tool_data=parts, empty_trace=not timeline.rows).SerializeToString()


def _monitor(data: bytes) -> bytes:
    from headrace._src.profiler import tables, text

    request = messages.MonitorRequest.FromString(data)
    timeline = _record(ProfilerOptions(), request.duration_ms)
    status = text.status(timeline, tables.Tables(timeline, None), detailed=request.monitoring_level > 1)
    return messages.MonitorResponse(data=status).SerializeToString()


_METHODS: dict[str, Callable[[bytes], bytes]] = {"Profile": _profile, "Monitor": _monitor}


@functools.cache
def _grpc_server() -> tuple[Any, int]:
    import grpc

    def answer(method: Callable[[bytes], bytes], request: bytes, context: Any) -> bytes:
        try:
            return method(request)
        except errors.OpError as error:
            return context.abort(next(x for x in grpc.StatusCode if x.value[0] == error.error_code), error.message)

    handlers = {name: grpc.unary_unary_rpc_method_handler(functools.partial(answer, x)) for name, x in _METHODS.items()}
    server = grpc.server(futures.ThreadPoolExecutor(2), [grpc.method_handlers_generic_handler(_SERVICE, handlers)])
    port = server.add_insecure_port(f"{_LOOPBACK}:0")
    server.start()
    return server, port


class _Handler(http.server.BaseHTTPRequestHandler):
    timeout = _GRACE_SECONDS

    def handle(self) -> None:
        with contextlib.suppress(OSError):  # The client has gone.
            if self.connection.recv(3, socket.MSG_PEEK) == b"PRI":  # How HTTP/2, and so gRPC, begins.
                self._pass_to_grpc()
            else:
                super().handle()

    def _pass_to_grpc(self) -> None:
        try:
            _, port = _grpc_server()
        except ImportError:
            logging.getLogger("tensorflow").warning("A capture by XProf needs `pip install grpcio` in this job.")
            return
        with socket.create_connection((_LOOPBACK, port)) as inner:
            other = {inner: self.connection, self.connection: inner}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                other[ready].sendall(data)

    def do_POST(self) -> None:
        method, length = _METHODS.get(self.path.removeprefix(f"/{_SERVICE}/")), self.headers["Content-Length"] or ""
        try:
            if method is None or self.headers["Content-Type"] != _CONTENT_TYPE:
                raise DecodeError("it is not one of the profiler's")
            if not length.isdecimal() or int(length) > _MOST_REQUEST_BYTES:
                raise DecodeError("it has no length, or too great a one")
            status, body = 200, method(self.rfile.read(int(length)))
        except (DecodeError, OverflowError) as error:
            status, body = 400, f"Bad request: {error}.".encode()
        except errors.OpError as error:
            status, body = 503, error.message.encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """The job's output is its own."""


def start_server(port: int) -> None:
    """Lets `client.trace` profile this process. It listens on loopback, or on HEADRACE_PROFILER_HOST if that is set."""
    if port not in _servers:
        host = os.environ.get("HEADRACE_PROFILER_HOST") or _LOOPBACK
        try:
            server = _servers[port] = http.server.ThreadingHTTPServer((host, port), _Handler)
        except (OSError, OverflowError) as error:
            raise errors.UnavailableError.of(f"The profiler cannot listen on {host}:{port}: {error}") from None
        threading.Thread(target=server.serve_forever, args=[3600], name="headrace profiler", daemon=True).start()


def _address(text: str) -> tuple[str, int]:
    with contextlib.suppress(ValueError):
        parts = urllib.parse.urlsplit("//" + text.strip().removeprefix("grpc://"))
        if parts.hostname and parts.port and not parts.path:
            return parts.hostname, parts.port
    raise errors.InvalidArgumentError.of(f"Could not interpret {text!r} as a host-port pair.")


def _call(address: tuple[str, int], method: str, request: Any, milliseconds: float) -> Any:
    connection = http.client.HTTPConnection(*address, timeout=milliseconds / 1000 + _GRACE_SECONDS)
    try:
        connection.request(
            "POST", f"/{_SERVICE}/{method}", request.SerializeToString(), {"Content-Type": _CONTENT_TYPE}
        )
        response = connection.getresponse()
        if response.status != 200:
            raise OSError(response.read(500).decode(errors="replace"))
        return getattr(messages, f"{method}Response").FromString(response.read())
    except (OSError, http.client.HTTPException, DecodeError) as error:
        raise errors.UnavailableError.of(f"No profile from {address[0]}:{address[1]}: {error}") from None
    finally:
        connection.close()


def _check_duration(duration_ms: int) -> int:
    if duration_ms <= 0:
        raise errors.InvalidArgumentError.of("duration_ms must be greater than zero.")
    return int(duration_ms)


def trace(
    service_addr: str, logdir: Any, duration_ms: int, worker_list: str = "", num_tracing_attempts: int = 3,
    options: ProfilerOptions | None = None,
) -> None:  # fmt: skip
    """Profiles the jobs at one or more addresses, such as `grpc://localhost:6009`, and writes under `logdir`.

    It tries again while no job answers or records anything, up to `num_tracing_attempts` times in all.
    """
    from headrace._src.profiler import export

    duration_ms, options = _check_duration(duration_ms), check_options(options)
    addresses = list(dict.fromkeys(map(_address, [*service_addr.split(","), *filter(None, worker_list.split(","))])))
    delay, problems = options.delay_ms or 0, [""]
    for attempt in range(max(num_tracing_attempts, 1)):
        time.sleep(0.5 * bool(attempt))
        levels = {name: getattr(options, name) for name in _LEVELS}
        opts = {**levels, "version": 1, "start_timestamp_ns": time.time_ns() + delay * 1_000_000 if delay else 0}
        request = messages.ProfileRequest(duration_ms=duration_ms, opts=opts)
        with futures.ThreadPoolExecutor(len(addresses)) as pool:
            calls = {x: pool.submit(_call, x, "Profile", request, duration_ms + delay) for x in addresses}
        problems = [str(call.exception()) for call in calls.values() if call.exception()]
        responses = {address: call.result() for address, call in calls.items() if not call.exception()}
        if not all(response.empty_trace for response in responses.values()):
            run = export.new_run(logdir)
            for (host, port), response in responses.items():
                parts = {part.name: part.data for part in response.tool_data if part.name in _ENDINGS}
                export.write(run, re.sub(r"[^\w.-]", "_", f"{host}_{port}"), parts)
            for problem in problems:
                logging.getLogger("tensorflow").warning("%s", problem)
            return
    raise errors.UnavailableError.of(" ".join(problems) or "No trace event was collected: the job ran no op.")


def monitor(service_addr: str, duration_ms: int, level: int = 1) -> str:
    """Watches a job, and returns its step time and how it spent the time. Level 2 adds its costliest ops."""
    request = messages.MonitorRequest(duration_ms=_check_duration(duration_ms), monitoring_level=level)
    return _call(_address(service_addr), "Monitor", request, duration_ms).data
