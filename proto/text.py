"""Nets in protobuf's text form, with the field names of any year."""

import re

from google.protobuf import text_format

from brew.proto.caffe2_pb2 import NetDef

# Strings and comments are matched first, so that the old field name is left alone inside them.
_OLD_FIELD = re.compile(r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|#.*|\b(cuda_gpu_id)\b""")


def net_from_text(text: str) -> NetDef:
    """It raises what protobuf does: `ParseError`, `ValueError` or `RecursionError`."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if "cuda_gpu_id" in text:
        text = _OLD_FIELD.sub(lambda match: "device_id" if match[1] else match[0], text)
    return text_format.Parse(text, NetDef())
