"""Builds content blocks, results and input requests."""

import base64
import json
import struct
import zlib

STRING_SCHEMA = {"type": "string"}
BOOLEAN_SCHEMA = {"type": "boolean"}
ROOTS_REQUEST = {"method": "roots/list", "params": {}}


def build_png():
    """Returns a PNG of one grey pixel."""

    def build_chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = build_chunk(b"IHDR", struct.pack(">2I5B", 1, 1, 8, 0, 0, 0, 0))
    pixels = build_chunk(b"IDAT", zlib.compress(b"\x00\x80"))
    return b"\x89PNG\r\n\x1a\n" + header + pixels + build_chunk(b"IEND", b"")


def build_wav():
    """Returns a WAV of 1 ms of silence: 8 kHz, 8 bits, one channel."""
    format_chunk = b"fmt " + struct.pack("<I2H2I2H", 16, 1, 1, 8000, 8000, 1, 8)
    body = b"WAVE" + format_chunk + b"data" + struct.pack("<I", 8) + b"\x80" * 8
    return b"RIFF" + struct.pack("<I", len(body)) + body


IMAGE_BLOCK = {
    "type": "image",
    "mimeType": "image/png",
    "data": base64.b64encode(build_png()).decode(),
}
AUDIO_BLOCK = {
    "type": "audio",
    "mimeType": "audio/wav",
    "data": base64.b64encode(build_wav()).decode(),
}


def build_text_block(text):
    return {"type": "text", "text": text}


def build_embedded_resource(uri):
    contents = {"uri": uri, "mimeType": "text/plain", "text": f"Contents of {uri}."}
    return {"type": "resource", "resource": contents}


def build_text_result(text):
    return {"content": [build_text_block(text)]}


def build_error_result(text):
    return build_text_result(text) | {"isError": True}


def build_json_result(value):
    """Returns a result whose text is `value` as JSON."""
    return build_text_result(json.dumps(value, ensure_ascii=False))


def build_elicitation(message, /, **fields):
    """Returns an elicitation request in which each field without a default is required."""
    required = [name for name, schema in fields.items() if "default" not in schema]
    schema = {"type": "object", "properties": fields, "required": required}
    return {
        "method": "elicitation/create",
        "params": {"message": message, "requestedSchema": schema},
    }


def build_sampling_request(text):
    params = {"messages": [{"role": "user", "content": build_text_block(text)}], "maxTokens": 100}
    return {"method": "sampling/createMessage", "params": params}


NAME_REQUEST = build_elicitation("Who is calling?", name=STRING_SCHEMA)
CONFIRM_REQUEST = build_elicitation("Shall this go ahead?", ok=BOOLEAN_SCHEMA)
SAMPLING_REQUEST = build_sampling_request("Greet the caller.")
