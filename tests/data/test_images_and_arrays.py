import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from trueup import InputError
from trueup.data import read_dataset
from trueup.data.images import Images

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 5, 7, 3), np.uint8)
LABELS = list("aaabbb")


def encoded(image, form="PNG", **options):
    image.save(buffer := io.BytesIO(), form, **options)
    return buffer.getvalue()


def test_every_way_to_give_images_gives_the_same_pixels():
    files = [encoded(Image.fromarray(pixels)) for pixels in PIXELS]
    paths = [Path(f"set/pictures/{label}/{row}.PNG") for row, label in enumerate(LABELS)]
    for path, content in zip(paths, files, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    Path("set/pictures/a/._0.png").write_bytes(b"a resource fork")
    Path("set/pictures/a/notes.txt").write_text("not an image")
    pd.DataFrame({"file": [str(p.relative_to("set")) for p in paths], "y": LABELS}).to_csv(
        "set/t.csv"
    )
    pd.DataFrame({"file": [{"bytes": file} for file in files], "y": LABELS}).to_parquet("t.parquet")
    np.savez("t.npz", x=PIXELS.transpose(0, 3, 1, 2) / 255, y=LABELS)
    for source in (
        ["set/pictures"],
        ["set/t.csv", "y"],
        ["t.parquet", "y"],
        ["t.npz"],
        [PIXELS, LABELS],
    ):
        dataset = read_dataset(*source)
        assert dataset.labels.codes.tolist() == [0, 0, 0, 1, 1, 1]
        np.testing.assert_array_equal([dataset.images.open(row, 8) for row in range(6)], PIXELS)


def test_deep_transparent_and_turned_images_look_as_in_a_viewer():
    exif = Image.Exif()
    exif[0x0112] = 6
    images = Images(
        [
            encoded(Image.fromarray(np.array([[0, 13107, 65535]], np.uint16))),
            encoded(Image.new("RGBA", (1, 1))),
            encoded(Image.new("RGB", (40, 20)), "JPEG", exif=exif),
        ]
    )
    assert np.asarray(images.open(0, 8))[0, :, 0].tolist() == [0, 51, 255]
    assert images.open(1, 8).getpixel((0, 0)) == (255, 255, 255)
    assert images.open(2, 99).size == (20, 40)


def test_damaged_missing_and_huge_images_are_unreadable(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    whole = encoded(Image.fromarray(PIXELS[0]))
    images = Images(
        [whole, whole[:60], b"", None, Path("gone.png"), encoded(Image.new("L", (12, 12)))]
    )
    assert list(images.unreadable) == [1, 2, 3, 4, 5]


def test_a_folder_of_splits_is_not_read_as_classes():
    for split in ("train", "test"):
        Path(split, "cat").mkdir(parents=True)
        Image.fromarray(PIXELS[0]).save(f"{split}/cat/0.png")
    with pytest.raises(InputError, match="splits, not classes"):
        read_dataset(".")


def test_pickles_in_arrays_are_never_loaded():
    np.savez("t.npz", x=np.array([{}, {}]), y=[0, 1])
    with pytest.raises(InputError, match=r"t\.npz"):
        read_dataset("t.npz")


SURE = np.repeat([[0.9, 0.1], [0.2, 0.8]], 3, axis=0)


@pytest.mark.parametrize(
    "probs",
    [
        SURE,
        SURE[:, 1],
        pd.DataFrame(SURE),
        pd.DataFrame(SURE[:, ::-1], columns=["B", "A"]),
        pd.DataFrame(SURE[:, ::-1], columns=["p_b", "p_a"]),
        pd.DataFrame({"a": SURE[:, 0]}),
    ],
)
def test_probabilities_bind_to_their_classes(probs):
    np.testing.assert_allclose(read_dataset(None, LABELS, probs=probs).probs, SURE)
    pd.DataFrame(probs).to_csv("probs.csv")
    np.testing.assert_allclose(read_dataset(None, LABELS, probs="probs.csv").probs, SURE)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"probs": SURE[:4]}, "4 rows, but the data has 6"),
        ({"probs": np.log(SURE)}, "softmax"),
        ({"probs": SURE * np.nan}, "sums to nan"),
        ({"probs": np.full((6, 3), 1 / 3)}, "Name each column"),
        ({"probs": pd.DataFrame(SURE, columns=["a", "c"])}, "no column for 'b'"),
        ({"embeddings": np.zeros((6, 2, 2))}, "2-D"),
        ({"text": "words"}, "Only a table has columns"),
    ],
)
def test_matrices_that_do_not_fit_are_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        read_dataset(None, LABELS, **options)
