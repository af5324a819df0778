"""Serves both eras on stdin and stdout, with a thread for each request."""

import contextlib
import sys
import threading
import time

from .legacy import LegacyContext, Session
from .modern import ModernContext, validate_meta
from .protocol import RpcError, decode_message, encode_message, is_modern, is_request

# How long requests may continue after stdin reaches EOF.
SHUTDOWN_GRACE_SECONDS = 0.5


class StdoutSink:
    """The sink that all requests share."""

    def __init__(self):
        self.lock = threading.Lock()

    def send(self, message):
        with self.lock, contextlib.suppress(BrokenPipeError):
            sys.stdout.buffer.write(encode_message(message) + b"\n")
            sys.stdout.buffer.flush()

    def interrupt(self):
        """Does nothing: only an HTTP stream can be resumed."""

    def close(self):
        """Does nothing: other requests still write to stdout."""


def serve():
    sink = StdoutSink()
    session = Session(sink.send)
    threads = {}
    for line in filter(bytes.strip, sys.stdin.buffer):
        threads = {context: thread for context, thread in threads.items() if thread.is_alive()}
        message = {}
        try:
            message = decode_message(line)
            if not is_request(message):
                session.receive_message(message)
                cancel_modern_request(message, threads)
            elif is_modern(message):
                validate_meta(message)
                context = ModernContext(message, sink)
                threads[context] = context.start()
            elif message["method"] == "initialize":
                # Runs synchronously, because a client may pipeline its next request.
                LegacyContext(message, sink, session).run()
            else:
                context = LegacyContext(message, sink, session)
                threads[context] = context.start()
        except RpcError as error:
            sink.send(error.to_response(message.get("id")))
    deadline = time.monotonic() + SHUTDOWN_GRACE_SECONDS
    for thread in threads.values():
        thread.join(deadline - time.monotonic())
    # Python aborts if a thread is writing while it shuts down.
    sink.lock.acquire()


def cancel_modern_request(message, contexts):
    if message.get("method") == "notifications/cancelled":
        id = message.get("params", {}).get("requestId")
        for context in contexts:
            if isinstance(context, ModernContext) and context.id == id:
                context.cancel()
