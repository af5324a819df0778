"""The Tasks extension of the modern era. Tasks are retained until the process exits."""

import time
import uuid

from .context import Context, build_missing_capability_error
from .protocol import INVALID_PARAMS, TASKS_EXTENSION, RpcError, get_field

_tasks = {}


class Task(Context):
    """A context that outlives its request. It is its own sink and stores the response."""

    log_level = None

    def __init__(self, parent, operation):
        super().__init__({"id": str(uuid.uuid4()), "method": parent.method}, self)
        self.capabilities = parent.capabilities
        self._operation = operation
        self._created_at = self._updated_at = format_current_time()
        self._status, self._details, self._input_responses = "working", {}, {}

    def compute_result(self):
        return {"resultType": "complete"} | self._operation(self)

    def send(self, message):
        if "result" in message:
            self._set_status("completed", result=message["result"])
        else:
            self._set_status("failed", error=message["error"])

    def close(self):
        """Does nothing: a task has no stream."""

    def cancel(self):
        self._set_status("cancelled")
        super().cancel()

    def request_input(self, input_requests, stateless=False, optional=False):
        self.require_input_capabilities(input_requests)
        self._set_status("input_required", inputRequests=input_requests)
        self.wait_until(lambda: input_requests.keys() <= self._input_responses.keys())
        return {key: self._input_responses[key] for key in input_requests}

    def receive_input_responses(self, received):
        with self.condition:
            pending = self._details.get("inputRequests", {})
            self._input_responses |= {
                key: get_field(received, key, dict) for key in pending if key in received
            }
            if remaining := {
                key: input_request for key, input_request in pending.items() if key not in received
            }:
                self._set_status("input_required", inputRequests=remaining)
            else:
                self._set_status("working")

    def describe(self):
        with self.condition:
            return {
                "taskId": self.id,
                "status": self._status,
                "createdAt": self._created_at,
                "lastUpdatedAt": self._updated_at,
                "ttlMs": None,
                "pollIntervalMs": 100,
            } | self._details

    def _set_status(self, status, **details):
        with self.condition:
            if self._status in ("working", "input_required"):
                self._status, self._details, self._updated_at = (
                    status,
                    details,
                    format_current_time(),
                )
                self.condition.notify_all()


def format_current_time():
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


def is_supported(context):
    return TASKS_EXTENSION in get_field(context.capabilities, "extensions", dict, {})


def require_support(context):
    if not is_supported(context):
        raise build_missing_capability_error({"extensions": {TASKS_EXTENSION: {}}})


def create_task(context, operation):
    require_support(context)
    task = Task(context, operation)
    _tasks[task.id] = task
    created = {"resultType": "task"} | task.describe()
    task.start()
    return created


def find_task(context):
    require_support(context)
    if task := _tasks.get(get_field(context.params, "taskId", str)):
        return task
    raise RpcError(INVALID_PARAMS, "unknown `taskId`")


def update_task(context):
    find_task(context).receive_input_responses(get_field(context.params, "inputResponses", dict))
    return {}


def cancel_task(context):
    find_task(context).cancel()
    return {}


METHODS = {
    "tasks/get": lambda context: find_task(context).describe(),
    "tasks/update": update_task,
    "tasks/cancel": cancel_task,
}
