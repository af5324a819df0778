"""Broadcasts change notifications to every legacy session and modern subscription."""

import threading

RESOURCE_UPDATED = "notifications/resources/updated"

# Reentrant, so that a subscription can be acknowledged and added in one step.
lock = threading.RLock()
_listeners = set()


def add_listener(listener):
    """`listener(method, params)` receives every notification and does its own filtering."""
    with lock:
        _listeners.add(listener)


def remove_listener(listener):
    with lock:
        _listeners.discard(listener)


def get_list_changed_method(kind):
    return f"notifications/{kind}/list_changed"


def publish(method, **params):
    with lock:
        for listener in _listeners:
            listener(method, params)
