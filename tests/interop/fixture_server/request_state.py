"""Stores input responses in a signed `requestState` that is valid only for the same request."""

import base64
import hmac
import json
import os

from .protocol import INVALID_PARAMS, RpcError, encode_message

SIGNING_KEY = os.urandom(32)


def sign_state(context, input_responses):
    payload = base64.urlsafe_b64encode(encode_message(input_responses)).decode()
    return f"{payload}.{compute_signature(context, payload)}"


def verify_state(context, state):
    payload, _, signature = state.partition(".")
    if not (
        state.isascii() and hmac.compare_digest(signature, compute_signature(context, payload))
    ):
        raise RpcError(INVALID_PARAMS, "`requestState` was not issued for this request")
    return json.loads(base64.urlsafe_b64decode(payload))


def compute_signature(context, payload):
    signed_fields = [context.method, context.params.get("name"), context.params.get("uri"), payload]
    return hmac.digest(SIGNING_KEY, encode_message(signed_fields), "sha256").hex()
