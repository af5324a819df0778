"""A thread-safe, append-only list of a peer's output, on which a test can wait."""

import threading

# In seconds. Only a failing test waits this long, so the value can allow for a heavily loaded
# machine.
TEST_TIMEOUT = 60


class EventBuffer:
    def __init__(self, source):
        self._source = source
        self._items = []
        self._is_closed = False
        self._condition = threading.Condition()

    def append(self, item):
        with self._condition:
            self._items.append(item)
            self._condition.notify_all()

    def close(self):
        with self._condition:
            self._is_closed = True
            self._condition.notify_all()

    def find_all(self, predicate=lambda _: True, start_index=0):
        with self._condition:
            return [item for item in self._items[start_index:] if predicate(item)]

    def wait_for_items(self, description, predicate, count=1, start_index=0):
        """Waits until `count` items from `start_index` on match `predicate`, and returns them."""
        __tracebackhide__ = True
        with self._condition:
            self._condition.wait_for(
                lambda: self._is_closed or len(self.find_all(predicate, start_index)) >= count,
                TEST_TIMEOUT,
            )
            items = self.find_all(predicate, start_index)
        if len(items) < count:
            reason = "before EOF" if self._is_closed else f"in {TEST_TIMEOUT} s"
            raise AssertionError(
                f"{self._source} produced {len(items)} of {count} {description} {reason}"
            )
        return items
