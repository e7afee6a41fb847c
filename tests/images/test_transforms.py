"""Each transform against Pillow, torchvision or timm. docs/images.md repeats the tolerances."""

import random

import numpy as np
import pytest
import torch
from PIL import Image
from timm.data import auto_augment, random_erasing
from timm.data.mixup import Mixup
from timm.data.transforms import RandomResizedCropAndInterpolation
from torchvision.transforms import functional

from tests.loading import gaps, load, pictures, pipeline, save
from tests.pictures import FOLDER, photo, photographs

FILTERS = {"bilinear": Image.BILINEAR, "bicubic": Image.BICUBIC}
OPERATIONS = {
    "auto_contrast": "AutoContrast",
    "equalize": "Equalize",
    "invert": "Invert",
    "posterize": "Posterize",
    "solarize": "Solarize",
    "solarize_add": "SolarizeAdd",
    "color": "Color",
    "contrast": "Contrast",
    "brightness": "Brightness",
    "sharpness": "Sharpness",
    "rotate": "Rotate",
    "shear_x": "ShearX",
    "shear_y": "ShearY",
    "translate_x": "TranslateXRel",
    "translate_y": "TranslateYRel",
}


def many(yard, image, count):
    """A table that lists one picture so many times."""
    save(yard, "one.png", image)
    yard.write("many.csv", "image,label\n" + "".join(f"one.png,{i % 4}\n" for i in range(count)))
    return {"use": "table", "path": "many.csv"}


def assert_alike_in_distribution(ours, theirs):
    """Kolmogorov and Smirnov's distance, at a level of about one in a million."""
    ours, theirs = np.sort(ours), np.sort(theirs)
    points = np.concatenate([ours, theirs])
    below = [np.searchsorted(side, points, "right") / len(side) for side in (ours, theirs)]
    assert abs(below[0] - below[1]).max() < 2.7 * np.sqrt(1 / len(ours) + 1 / len(theirs))


@pytest.mark.parametrize("channels", [1, 3])
def test_resizing_is_within_one_level_of_pillows_nearly_everywhere(yard, channels):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (150, 203, 3), np.uint8))
    images = [image.convert("RGB" if channels == 3 else "L") for image in (photo(), noise)]
    for number, image in enumerate(images):
        save(yard, f"z/{number}.png", image)
    sizes = [(224, 224), (150, 203), (67, 301), (10, 13), (3, 2), (1, 500)]
    cases = [(size, name, planar) for size in sizes for name in FILTERS for planar in (0, 1)]
    chains = [
        [{"use": "flip", "p": 1}] * planar
        + [{"use": "resize", "size": size, "interpolation": name}]
        for size, name, planar in cases
    ]
    found = iter(pictures(yard, "z", chains, channels=channels))
    for size, name, planar in cases:
        for image in images:
            source = image.transpose(Image.FLIP_LEFT_RIGHT) if planar else image
            gap = gaps(next(found), source.resize(size[::-1], FILTERS[name]))
            assert gap.max() <= 2 and (gap > 1).mean() < 1e-3, (size, name)
            assert gap.size < 1000 or gap.mean() < 0.1, (size, name)


@pytest.mark.parametrize(("draft", "tolerance"), [(False, 0.05), (True, 1)])
def test_the_evaluation_crop_of_a_large_jpeg_is_torchvisions(yard, draft, tolerance):
    chain = [{"use": "resize", "size": 256, "draft": draft}, {"use": "center_crop", "size": 224}]
    for ours, path in zip(pictures(yard, FOLDER, [chain]), photographs(), strict=True):
        scaled = functional.resize(Image.open(path).convert("RGB"), 256, Image.BICUBIC)
        assert gaps(ours, functional.center_crop(scaled, 224)).mean() < tolerance, path.name


def test_centre_crops_and_flips_equal_torchvisions(yard):
    save(yard, "z/a.png", photo())
    sizes = [(64, 64), (65, 66), (147, 200), (150, 203), (161, 100), (199, 300)]
    chains = [[{"use": "center_crop", "size": size}] for size in sizes]
    chains += [[{"use": "flip", "p": 1, "direction": way}] for way in ("horizontal", "vertical")]
    expected = [functional.center_crop(photo(), size) for size in sizes]
    expected += [functional.hflip(photo()), functional.vflip(photo())]
    for ours, theirs in zip(pictures(yard, "z", chains), expected, strict=True):
        assert gaps(ours, theirs).max() == 0


def test_floating_pictures_are_resized_as_by_torchvision(yard):
    save(yard, "z/a.png", photo())
    (ours,) = pictures(yard, "z", [[{"use": "normalize"}, {"use": "resize", "size": 60}]])
    theirs = functional.resize(functional.to_tensor(photo()), 60, Image.BICUBIC)
    assert gaps(ours, theirs.permute(1, 2, 0)).max() < 1e-5


def test_a_padded_crop_takes_every_offset(yard):
    small = photo().resize((8, 8))
    table = many(yard, small, 400) | {"transforms": {"use": "random_crop", "size": 8, "padding": 2}}
    padded = np.pad(np.asarray(small).transpose(2, 0, 1), [(0, 0), (2, 2), (2, 2)])
    expected = {padded[:, y : y + 8, x : x + 8].tobytes() for y in range(5) for x in range(5)}
    assert {image.tobytes() for image in load(yard, {"d": table})["image"]} == expected


@pytest.mark.parametrize("size", [(250, 180), (250, 12)])
def test_random_resized_crops_are_distributed_as_timms(yard, size):
    # Red tells the column and green the row, so a crop's corners give its box away.
    columns, rows = np.meshgrid(np.arange(size[0]), np.arange(size[1]))
    ruler = Image.fromarray(np.stack([columns, rows, rows], 2).astype(np.uint8))
    table = many(yard, ruler, 3000) | {"transforms": {"use": "random_resized_crop", "size": 32}}
    random.seed(0)
    crop = RandomResizedCropAndInterpolation(32, interpolation="bicubic")
    sides = [
        np.stack(load(yard, {"d": table})["image"]).astype(int),
        np.stack([np.asarray(crop(ruler)).transpose(2, 0, 1) for _ in range(3000)]).astype(int),
    ]
    starts = [side[:, :2, 0, 0] for side in sides]
    extents = [side[:, :2, -1, -1] - side[:, :2, 0, 0] for side in sides]
    for ours, theirs in (starts, extents):
        for axis in (0, 1):
            assert_alike_in_distribution(ours[:, axis], theirs[:, axis])


@pytest.mark.parametrize(
    ("magnitude", "increasing", "mode", "interpolation"),
    [
        (9, True, "RGB", "bicubic"),
        (3, True, "L", "bilinear"),
        (7, False, "RGB", "bilinear"),
        (10, True, "L", "bicubic"),
    ],
)
def test_each_operation_of_rand_augment_matches_timms(
    yard, monkeypatch, magnitude, increasing, mode, interpolation
):
    image = photo().point(lambda value: 20 + value * 0.8).convert(mode)
    save(yard, "z/a.png", image)
    policy = f"rand-m{magnitude}-n1-p1" + "-inc1" * increasing
    step = {"use": "rand_augment", "policy": policy, "interpolation": interpolation}
    chains = [[step | {"operations": name}] for name in OPERATIONS]
    found = pictures(yard, "z", chains, channels=len(mode))
    settings = {
        "img_mean": (124, 116, 104) if mode == "RGB" else 117,
        "interpolation": FILTERS[interpolation],
    }
    for ours, name in zip(found, OPERATIONS.values(), strict=True):
        if increasing and f"{name}Increasing" in auto_augment.NAME_TO_OP:
            name += "Increasing"
        candidates = []
        for sign in (1, -1):
            monkeypatch.setattr(auto_augment, "_randomly_negate", lambda v, sign=sign: sign * v)
            candidates.append(
                gaps(ours, auto_augment.AugmentOp(name, 1, magnitude, settings)(image))
            )
        gap = min(candidates, key=np.sum)
        if name.startswith(("Rotate", "Shear", "Translate")):
            assert (gap > 1).mean() < 1e-3 and gap.mean() < 0.1, name
        else:
            assert gap.max() == 0, name


def test_the_default_policy_is_distributed_as_timms(yard):
    small = photo().resize((24, 24))
    table = many(yard, small, 4000) | {"transforms": "rand_augment"}
    random.seed(0)
    np.random.seed(0)
    settings = {"img_mean": (124, 116, 104), "interpolation": Image.BICUBIC}
    policy = auto_augment.rand_augment_transform("rand-m9-mstd0.5-inc1", settings)
    ours = [image.transpose(1, 2, 0) for image in load(yard, {"d": table})["image"]]
    theirs = [np.asarray(policy(small)) for _ in ours]
    for measure in (np.mean, np.std, lambda image: gaps(image, small).mean()):
        assert_alike_in_distribution(
            *([round(measure(i), 1) for i in side] for side in (ours, theirs))
        )


def test_colour_jitter_matches_torchvision(yard):
    save(yard, "z/a.png", photo())
    still = {"use": "color_jitter", "brightness": 0, "contrast": 0, "saturation": 0}
    cases = [(name, f) for name in ("brightness", "contrast", "saturation") for f in (0.6, 1.4)]
    turns = [-0.5, -0.1, 0.3]
    found = pictures(
        yard, "z", [[still | {n: [f, f]}] for n, f in cases + [("hue", t) for t in turns]]
    )
    for ours, (name, factor) in zip(found, cases, strict=False):
        assert gaps(ours, getattr(functional, f"adjust_{name}")(photo(), factor)).max() == 0
    for ours, turn in zip(found[len(cases) :], turns, strict=True):
        theirs = 255 * functional.adjust_hue(functional.to_tensor(photo()), turn)
        assert gaps(ours, theirs.permute(1, 2, 0)).max() < 0.51


def test_jitter_factors_cover_their_range(yard):
    jitter = {"use": "color_jitter", "contrast": 0, "saturation": 0}
    table = many(yard, Image.new("RGB", (1, 1), (100,) * 3), 2000) | {"transforms": jitter}
    values = [image.flat[0] for image in load(yard, {"d": table})["image"]]
    assert_alike_in_distribution(values, np.arange(60, 140).repeat(25))


@pytest.mark.parametrize(("mode", "count"), [("pixel", 1), ("const", 2), ("rand", 1)])
def test_erasing_is_distributed_as_timms(yard, mode, count):
    steps = [
        {"use": "normalize", "std": 0.1},
        {"use": "erase", "p": 0.6, "mode": mode, "count": count},
    ]
    table = many(yard, Image.new("RGB", (40, 30), "white"), 3000) | {"transforms": steps}
    random.seed(0)
    torch.manual_seed(0)
    erase = random_erasing.RandomErasing(0.6, mode=mode, min_count=count, device="cpu")
    ours = np.stack(load(yard, {"d": table})["image"])
    theirs = np.stack([erase(torch.full((3, 30, 40), 10.0)).numpy() for _ in ours])
    for measure in (
        lambda x: (x < 9).sum((1, 2, 3)),
        lambda x: (x < 9).any((1, 2)).sum(1),
        lambda x: (x < 9).any((1, 3)).argmax(1),
        lambda x: x.min((1, 2, 3)).round(3),
    ):
        assert_alike_in_distribution(measure(ours), measure(theirs))


@pytest.mark.parametrize(("mixup", "cutmix"), [(0.8, 0), (0, 1.0), (0.8, 1.0)])
def test_mixing_is_distributed_as_timms_and_labels_follow_the_pixels(yard, mixup, cutmix):
    for value in (0, 1):
        save(yard, f"{value}.png", Image.new("L", (20, 16), 255 * value))
    yard.write("pairs.csv", "image,label\n" + "0.png,0\n1.png,1\n" * 2000)
    collator = {"use": "mixup", "mixup": mixup, "cutmix": cutmix, "classes": 2}
    table = {"use": "table", "path": "pairs.csv", "transforms": "normalize", "collator": collator}
    found = load(yard, {"d": table}, ("image", "label"), batch=2)
    images, labels = np.stack(found["image"]), np.stack(found["label"])
    assert abs(images.mean((2, 3, 4)) - labels[..., 1]).max() < 1e-5
    assert abs(labels.sum(1) - 1).max() < 1e-5 and abs(labels.sum(2) - 1).max() < 1e-5

    np.random.seed(0)
    mix = Mixup(mixup, cutmix, label_smoothing=0, num_classes=2)
    pair = torch.arange(2.0).view(2, 1, 1, 1).expand(2, 3, 16, 20)
    theirs = np.stack([mix(pair.clone(), torch.arange(2))[0].numpy() for _ in images])
    for measure in (np.mean, np.std):
        assert_alike_in_distribution(
            *(measure(x[:, 0], (1, 2, 3)).round(4) for x in (images, theirs))
        )


@pytest.mark.parametrize(
    ("steps", "status", "message"),
    [
        ([{"use": "rand_augment", "policy": "rand-m9-std1"}], 2, "'std1' is not one of"),
        ([{"use": "rand_augment", "policy": "rand-inc0"}], 2, "timm takes inc0 for inc1"),
        (["normalize", "rand_augment"], 1, "put this transform before `normalize`"),
        (["erase"], 1, "put this transform after `normalize`"),
        ([{"use": "random_crop", "size": 200}], 1, "203 x 150 is smaller than the crop"),
    ],
)
def test_a_misused_transform_says_what_to_do(yard, steps, status, message):
    file = pipeline(yard, {"d": many(yard, photo(), 1) | {"transforms": steps}})
    assert message in yard.fails("eval", file, status=status)
