"""Telling what a file really is, when it is not what it was opened as."""

import re
import zipfile
from contextlib import suppress
from pathlib import Path

PICKLE = "a pickle"
MINIDB = "a minidb"
SAFETENSORS = "a safetensors file"
ZIP = "a zip archive. Unpack it, or open a brewnet checkpoint with brew.load_checkpoint"
ONNX = "an ONNX model"
_CAFFE = "a model for Caffe, the older framework"
_TORCH = "a file from torch.save"

# Those that choose a reader, and the mistakes that docs/trust.md lists.
_BY_FIRST_BYTES = {
    rb"version https://git-lfs": "a Git LFS pointer. Fetch the file itself with `git lfs pull`",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|!--|html|head|body|meta|script|\?xml)": (
        "an HTML or XML page, as a failed download leaves. Download the raw file"
    ),
    rb"PK\x03\x04": ZIP,
    rb"\x1f\x8b\x08|BZh\d1AY|\xfd7zXZ|(?s:.{257})ustar": "a compressed or tar file. Unpack it",
    rb'(?s:.{4})\0{4}\{\s*"': SAFETENSORS,
    rb'(\xef\xbb\xbf)?\s*[{\[]\s*["{]': "JSON, perhaps a server's answer to a failed download",
    rb"\0{16}\0*\Z": "all zeros, as an unfinished download or a crash leaves",
    rb"\x89PNG\r\n|\xff\xd8\xff[\xdb\xe0-\xef]": "an image",
    # `ir_version`, then the producer or the graph. No Caffe2 file starts with a number.
    rb"\x08[\x01-\x20][\x12\x1a\x22\x28\x32\x3a]": ONNX,
    rb"\s*ir_version *:": "an ONNX model in text form",
    rb"\x80\x02\x8a\x0al\xfc\x9cF": _TORCH,
    rb"\x80[\x02-\x05][^\0]|\(dp\d\n|\}q[\0\x01][(UX]|ccollections\n": PICKLE,
    # The length of the first key, which is short, and after the next length the key itself.
    rb"(?s:[^\0].\0\0.{4})[^\0-\x1f]": MINIDB,
    rb"(?s:.*?)(?m:^layers? *:? *\{)": _CAFFE,
    # Perhaps a name, and then field 100, which holds the layers.
    rb"(\n[\0-\x7f][ -~]*)?\xa2\x06": _CAFFE,
}

HEAD_SIZE = 4096


def real_kind(data: bytes) -> str | None:
    """The end of a sentence "it is ...", if the file that starts so is of a well-known kind."""
    return next(
        (kind for start, kind in _BY_FIRST_BYTES.items() if re.match(start, data[:HEAD_SIZE])),
        None,
    )


def kind_of_file(path: Path) -> str | None:
    with path.open("rb") as file:
        return real_kind(file.read(HEAD_SIZE))


def kind_of_zip(path: Path) -> str:
    """Like `real_kind`, for the formats that are zip archives."""
    with suppress(Exception), zipfile.ZipFile(path) as archive:
        return _TORCH if any(name.endswith("/data.pkl") for name in archive.namelist()) else ZIP
    return "a zip archive that is cut short or damaged"
