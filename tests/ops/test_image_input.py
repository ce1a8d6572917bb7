"""`image_input` and its operator, against the same steps in numpy."""

import io

import numpy as np
import pytest
from PIL import Image

import brew
from brew import workspace
from brew.helpers.inputs import image_input
from brew.proto.caffe2_legacy_pb2 import CaffeDatum
from tests.support.common import assert_matches
from tests.support.databases import example, write

BGR = np.random.default_rng(0).integers(256, size=(6, 8, 3), dtype=np.uint8)
CENTRE = BGR[1:5, 2:6].astype(np.float32)
LABEL = np.int32([3])


def png(bgr):
    file = io.BytesIO()
    Image.fromarray(bgr[..., ::-1]).save(file, "PNG")
    return file.getvalue()


@pytest.fixture
def batch(tmp_path):
    def read(record, outputs=("data", "label"), **arguments):
        write("minidb", tmp_path / "db", [("key", record)])
        model = brew.ModelHelper()
        reader = model.param_init_net.CreateDB([], "r", db=str(tmp_path / "db"), db_type="minidb")
        defaults = {"batch_size": 2, "minsize": 4, "crop": 4, "is_test": True, "order": "NHWC"}
        blobs = image_input(model, reader, outputs, **(defaults | arguments))
        workspace.RunNetOnce(model.param_init_net)
        workspace.CreateNet(model.net)
        workspace.RunNet(model.net, 3)
        return workspace.FetchBlobs(blobs)

    return read


@pytest.mark.parametrize(
    ("record", "is_datum"),
    [
        (example(BGR, LABEL), False),
        (example([png(BGR)], LABEL), False),
        (CaffeDatum(data=png(BGR), encoded=True, label=3), True),
        (
            CaffeDatum(
                data=BGR.transpose(2, 0, 1).tobytes(), channels=3, height=6, width=8, label=3
            ),
            True,
        ),
    ],
    ids=range(4),
)
@pytest.mark.parametrize("use_gpu_transform", [False, True])
def test_every_kind_of_record(batch, record, is_datum, use_gpu_transform):
    images, labels = batch(
        record.SerializeToString() if is_datum else record,
        use_caffe_datum=is_datum,
        use_gpu_transform=use_gpu_transform,
        order="NCHW",
        mirror=1,
        mean_per_channel=[1.0, 2.0, 3.0],
        std=2.0,
    )
    want = ((CENTRE - np.float32([1, 2, 3])) / 2).transpose(2, 0, 1)
    assert_matches(images, np.stack([want, want]))
    assert_matches(labels, np.int32([3, 3]))


def test_scaling(batch):
    doubled = example(BGR.repeat(2, 0).repeat(2, 1), LABEL)
    assert_matches(batch(doubled, minsize=None, scale=6)[0][0], CENTRE)
    stretched = example(BGR[:4, :4].repeat(3, 1), LABEL)
    assert_matches(batch(stretched, minsize=None, scale=4, warp=1)[0][0], np.float32(BGR[:4, :4]))
    assert (batch(example(np.full((1, 2), 9, np.uint8), LABEL))[0] == 9).all()


def test_grey_and_bounding_box(batch):
    grey = batch(example([png(BGR)], LABEL), color=0)[0][0]
    assert_matches(grey, CENTRE @ np.float32([[0.114], [0.587], [0.299]]), atol=0.51)
    boxed = batch(example(BGR, LABEL, np.int32([2, 0, 4, 4])))[0][0]
    assert_matches(boxed, np.float32(BGR[2:, :4]))


def test_training_draws_every_crop_and_mirror_and_repeats_with_a_seed(batch):
    def draw():
        brew.seed(1)
        return batch(example(BGR, LABEL), batch_size=400, is_test=False, mirror=1)[0]

    crops = [BGR[top : top + 4, left : left + 4] for top in range(3) for left in range(5)]
    want = {np.float32(crop[:, ::step]).tobytes() for crop in crops for step in (1, -1)}
    assert {image.tobytes() for image in draw()} == want
    assert_matches(draw(), draw(), rtol=0, atol=0)


@pytest.mark.parametrize(
    "change",
    [
        {"color_jitter": 1},
        {"color_lighting": 1},
        {"scale_jitter_type": 1},
        {"random_scale": [5, 9]},
    ],
    ids=str,
)
def test_augmentation_varies_images_about_their_mean(batch, change):
    square = BGR[:4, :4]
    images = batch(example(square, LABEL), batch_size=64, is_test=False, **change)[0]
    assert images.std(0).min() > 0.1
    assert images.mean() == pytest.approx(square.mean(), rel=0.15)


@pytest.mark.parametrize(
    ("label_type", "tensors", "want"),
    [
        (0, [np.float32([0.5])], np.float32(0.5)),
        (1, [np.int32([0, 2])], np.int32([1, 0, 1])),
        (2, [np.float32([3, 2, 1])], np.float32([3, 2, 1])),
        (3, [np.int32([2]), np.float32([0.25])], np.float32([0, 0, 0.25])),
    ],
)
def test_label_types_and_additional_outputs(batch, label_type, tensors, want):
    record = example(BGR, *tensors, np.int64([7, 8]))
    _, labels, more = batch(
        record, ["data", "label", "more"], label_type=label_type, num_labels=3, output_sizes=[2]
    )
    assert_matches(labels, np.stack([want, want]))
    assert_matches(more, np.int64([[7, 8]] * 2))


@pytest.mark.parametrize(
    ("record", "arguments", "message"),
    [
        (example([b"no image"], LABEL), {}, "record 'key' .* cannot be decoded"),
        (example(BGR.transpose(2, 0, 1), LABEL), {}, r"expected \(height, width, channels\)"),
        (CaffeDatum(channels=3).SerializeToString(), {}, "pass use_caffe_datum=1"),
        (example(BGR, LABEL), {"label_type": 1, "num_labels": 3}, "num_labels is 3"),
        (example(BGR, LABEL), {"crop": 5}, "crop is 5, but expected 1 to 4"),
        (example(BGR, LABEL), {"scale": 5}, "not both"),
    ],
    ids=range(6),
)
def test_errors(batch, record, arguments, message):
    with pytest.raises(brew.OperatorError, match=message):
        batch(record, **arguments)
