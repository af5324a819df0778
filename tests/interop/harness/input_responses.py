"""Builds a client's responses to input requests."""


def build_accept_response(**content):
    return {"action": "accept"} | ({"content": content} if content else {})


def build_sampling_response(text):
    return {"role": "assistant", "model": "test-model", "content": {"type": "text", "text": text}}
