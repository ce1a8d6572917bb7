"""`ImageInput`: batches of images from a database, ready for a net."""

from typing import Any

import numpy as np
import torch

from brew.errors import FileFormatError, OperatorError
from brew.ops.base.operator import register
from brew.ops.data.db_input import BatchInput, OpensDB, parse_record
from brew.ops.data.image_records import (
    LabelType,
    cut_to_box,
    datum_image,
    label_array,
    tensor_image,
)
from brew.ops.data.image_transforms import jittered, random_patch, relit, resized
from brew.ops.math.cast import torch_dtype
from brew.proto.caffe2_legacy_pb2 import CaffeDatum
from brew.proto.caffe2_pb2 import TensorProto, TensorProtos
from brew.proto.reader import DBReader
from brew.proto.stores import Record
from brew.proto.tensors import Array, tensor_elements

_INCEPTION_STYLE = 1


@register("reader:any? -> images labels*")
class ImageInput(BatchInput, OpensDB):
    """The next `batch_size` images, decoded, scaled, cropped, mirrored and normalised, and labels.

    A record is a `CaffeDatum` with `use_caffe_datum`, or else `TensorProtos`: the image (encoded,
    or bytes of height, width and channels), the label, any label weights, any additional outputs
    of `output_sizes`, and perhaps a bounding box. The shorter side becomes `scale`, or at least
    `minsize`; with `warp` both do. The `crop` is central if `is_test`, and else random. Colours
    are BGR, and the layout is NHWC, or NCHW with `use_gpu_transform`.
    """

    crop: int
    is_test: bool = False
    scale: int = -1
    minsize: int = -1
    warp: bool = False
    random_scale: tuple[int, ...] = (-1, -1)
    scale_jitter_type: int = 0
    mirror: bool = False
    color: int = 1
    color_jitter: bool = False
    img_saturation: float = 0.4
    img_brightness: float = 0.4
    img_contrast: float = 0.4
    color_lighting: bool = False
    color_lighting_std: float = 0.1
    mean: float = 0.0
    std: float = 1.0
    mean_per_channel: tuple[float, ...] = ()
    std_per_channel: tuple[float, ...] = ()
    bounding_ymin: int = -1
    bounding_xmin: int = -1
    bounding_height: int = -1
    bounding_width: int = -1
    label_type: int = 0
    num_labels: int = 0
    output_sizes: tuple[int, ...] = ()
    use_caffe_datum: bool = False
    use_gpu_transform: bool = False
    output_type: Any = TensorProto.FLOAT

    needs_trust = True
    draws_random = True
    ignored_arguments = ("decode_threads",)

    def setup(self) -> None:
        BatchInput.setup(self)
        OpensDB.setup(self)
        self._dtype = torch_dtype("output_type", self.output_type)
        self.check_argument("batch_size", self.batch_size > 0, "at least 1")
        self._check_sizes()
        self._check_labels()
        channels = 3 if self.color else 1
        for name in ("mean_per_channel", "std_per_channel"):
            fits = len(getattr(self, name)) in (0, 1, 3)
            self.check_argument(name, fits, "one value for each of blue, green and red")
        self._mean = np.array(self.mean_per_channel or [self.mean], np.float32)[:channels]
        self._std = np.array(self.std_per_channel or [self.std], np.float32)[:channels]
        name = "std_per_channel" if self.std_per_channel else "std"
        self.check_argument(name, bool(self._std.all()), "no zero")

    def _check_sizes(self) -> None:
        if (self.scale > 0) == (self.minsize > 0):
            raise OperatorError("it needs one of the arguments scale and minsize, and not both.")
        self._side = max(self.scale, self.minsize)
        self.check_argument("crop", 0 < self.crop <= self._side, f"1 to {self._side}")
        self.check_argument("random_scale", len(self.random_scale) == 2, "[smallest, largest]")
        low, high = self.random_scale
        self._scales_at_random = -1 not in self.random_scale
        if self._scales_at_random:
            self.check_argument("random_scale", self.crop <= low <= high, "a range from crop up")
        self.check_argument("scale_jitter_type", self.scale_jitter_type in (0, 1), "0 or 1")
        self._cuts_patches = self.scale_jitter_type == _INCEPTION_STYLE and not self.is_test

    def _check_labels(self) -> None:
        self.check_argument("label_type", self.label_type in list(LabelType), "0 to 5")
        self._label_type = LabelType(self.label_type)
        if self._label_type not in (LabelType.SINGLE, LabelType.SINGLE_WEIGHTED):
            self.check_argument("num_labels", self.num_labels > 0, "at least 1 for this label_type")
        additional = max(self.output_count - 2, 0)
        self._sizes = self.output_sizes or (1,) * additional
        self.check_argument("output_sizes", len(self._sizes) == additional, f"{additional} sizes")
        if self.use_caffe_datum and (self.label_type or additional):
            raise OperatorError("a CaffeDatum holds one image and one label, and nothing else.")

    def decode(self, record: Record) -> list[Array]:
        box = [self.bounding_ymin, self.bounding_xmin, self.bounding_height, self.bounding_width]
        if self.use_caffe_datum:
            datum = parse_record(CaffeDatum, record)
            image, others = datum_image(datum, bool(self.color)), [np.array(datum.label, np.int32)]
        else:
            image, others, own_box = self._from_tensors(parse_record(TensorProtos, record))
            box = own_box or box
        image = cut_to_box(image, box)
        # What is random waits for the run, so that reading ahead draws nothing.
        if not self._scales_at_random and not self._cuts_patches:
            image = self._scaled(image, self._side)
        return [image, *others]

    def _from_tensors(self, record: TensorProtos) -> tuple[Array, list[Array], list[int]]:
        weighted = self._label_type is LabelType.WEIGHTED_SPARSE
        if len(record.protos) < (needed := 2 + weighted + len(self._sizes)):
            raise FileFormatError(
                f"it holds {len(record.protos)} tensors, but expected {needed}."
                + " If it is a CaffeDatum, pass use_caffe_datum=1." * (not record.protos)
            )
        label, *rest = map(tensor_elements, record.protos[1:])
        weights = rest.pop(0) if weighted else None
        additional, spare = rest[: len(self._sizes)], rest[len(self._sizes) :]
        if (sizes := tuple(values.size for values in additional)) != self._sizes:
            raise FileFormatError(f"its additional tensors have sizes {sizes}, not {self._sizes}.")
        has_box = len(spare) == 1 and spare[0].size == 4 and spare[0].dtype.kind == "i"
        return (
            tensor_image(record.protos[0], bool(self.color)),
            [label_array(self._label_type, self.num_labels, label, weights), *additional],
            spare[0].tolist() if has_box else [],
        )

    def _scaled(self, image: Array, side: int) -> Array:
        rows, columns = image.shape[:2]
        shorter = min(rows, columns)
        if self.minsize > 0 and shorter >= side and not self._scales_at_random:
            return image
        if self.warp:
            return resized(image, side, side)
        return resized(image, rows * side // shorter, columns * side // shorter)

    def _augmented(self, image: Array, random: np.random.Generator) -> Array:
        patch = random_patch(image, random) if self._cuts_patches else None
        if patch is not None:
            image = resized(patch, self.crop, self.crop)
        elif self._scales_at_random:
            low, high = self.random_scale
            image = self._scaled(image, int(random.integers(low, high + 1)))
        elif self._cuts_patches:
            image = self._scaled(image, self._side)
        spare = np.array(image.shape[:2]) - self.crop
        top, left = spare // 2 if self.is_test else random.integers(spare + 1)
        image = image[top : top + self.crop, left : left + self.crop].astype(np.float32)
        if not self.is_test:
            if self.mirror and random.integers(2):
                image = image[:, ::-1]
            if self.color and self.color_jitter:
                amounts = self.img_saturation, self.img_brightness, self.img_contrast
                image = jittered(image, *amounts, random)
            if self.color and self.color_lighting:
                image = relit(image, self.color_lighting_std, random)
        return ((image - self._mean) / self._std).astype(np.float32, copy=False)

    def run(self, reader: DBReader | None) -> list[Any]:
        images, *others = zip(*self.next_batch(reader or self.own_reader()), strict=True)
        random = np.random.default_rng(self.random_key())
        batch: torch.Tensor = self.stacked(0, [self._augmented(each, random) for each in images])
        if self.use_gpu_transform:
            batch = batch.permute(0, 3, 1, 2).to(self._dtype)
        return [batch, *(self.stacked(at, arrays) for at, arrays in enumerate(others, 1))]
