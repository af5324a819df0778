"""Queues the messages of one HTTP response until its connection writes them."""

import queue
import uuid

from .protocol import encode_message

END_OF_STREAM = object()


class ResponseStream:
    """A sink whose items are messages, encoded SSE events and `END_OF_STREAM`."""

    def __init__(self, resumable_streams=None):
        """`resumable_streams` is a legacy session's map from last event id to stream."""
        self._items = queue.SimpleQueue()
        self._resumable_streams = resumable_streams

    def send(self, message):
        self._items.put(message)

    def close(self):
        self._items.put(END_OF_STREAM)

    def interrupt(self):
        """Ends the response early, so that the client must resume it with `Last-Event-ID`."""
        if self._resumable_streams is not None:
            id = uuid.uuid4().hex
            self._resumable_streams[id] = self
            self._items.put(f"id: {id}\nretry: 100\ndata: \n\n".encode())
            self.close()

    def take_item(self, check_connected):
        """Returns the next item. `check_connected` raises if the client has disconnected."""
        while True:
            check_connected()
            try:
                return self._items.get(timeout=0.1)
            except queue.Empty:
                continue


def encode_event(item):
    return (
        item if isinstance(item, bytes) else b"event: message\ndata: %b\n\n" % encode_message(item)
    )
