"""The resources that never change."""

import json

from ..catalog import resource
from .builders import IMAGE_BLOCK


@resource("test://static-text", "text/plain")
def read_static_text(context):
    """One line of text."""
    return {"text": "This line never changes."}


@resource("test://static-binary", "image/png")
def read_static_binary(context):
    """An image."""
    return {"blob": IMAGE_BLOCK["data"]}


@resource("test://template/{id}/data", "application/json")
def read_data_by_id(context, id):
    """The id in its URI."""
    return {"text": json.dumps({"id": id})}
