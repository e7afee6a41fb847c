"""The conformance kit, on every bundled plugin and on faulty ones."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file

from tests.harness import BUILD, ROOT
from tests.loading import save
from tests.pictures import photo
from tests.shards import encoded, write_records, write_tars
from tests.tasks.data import write_scenes
from tests.tiles import random_tile, write_folder, write_parquet

FAULTS = {
    "schedule undocumented": "documentation: the option 'factor' has no description",
    "schedule negative": "range: its rate at step 101",
    "transform global_draws": "determinism: the same input and key gave another result",
    "transform in_place": "ports: it wrote into its input",
    "transform crashing": "ports: Aborted",
    "dataset shared_cursor": "thread safety: its result changed",
    "model undeclared": "ports: it gives 'y', which `describe` does not declare",
    "model half_gradient": "gradients: along one direction of 'x'",
    "model hidden_counter": "state: a new instance with its saved tensors",
    "loss averaged": "split batches: the sum of a batch",
    "metric counts_batches": (
        "split batches: the count of a batch is 1, but those of its parts add up to 2"
    ),
    "optimizer own_clock": "state: a new instance with the same slots",
    "optimizer not_elementwise": "sharding: a part of a parameter takes another step",
    "callback forgetful": "state: a new instance with its saved tensors",
    "logger numbers_only": "records: ",
}


def write_files(yard):
    arrays = np.random.default_rng(0).normal(size=(5, 4, 4)).astype("float32")
    yard.write_idx(arrays)
    np.save(yard.folder / "x.npy", arrays)
    write_records(yard.folder / "x.tfrecord", arrays, range(5))
    yard.write("cifar/test_batch.bin", bytes(i % 10 for i in range(3 * 3073)))
    yard.write("cifar/test.bin", bytes(i % 10 for i in range(3 * 3074)))
    names = [f"pictures/{i % 2}/{i}.jpg" for i in range(4)]
    for i, name in enumerate(names):
        save(yard, name, photo(i, (24, 20)))
    write_scenes(yard.folder / "scenes", "val", 3, 12)
    yard.write("rows.csv", "file,class\n" + "".join(f"{name},{name[9]}\n" for name in names))
    yard.write("rows.jsonl", "".join(f'{{"n": {i}}}\n' for i in range(5)))
    images = [{"id": i, "file_name": name} for i, name in enumerate(names)]
    notes = [{"image_id": i, "category_id": 0} for i in range(4)]
    yard.write(
        "species.json",
        json.dumps(
            {"images": images, "annotations": notes, "categories": [{"id": 0, "name": "Apis"}]}
        ),
    )
    write_tars(
        yard.folder / "shards",
        ({"__key__": str(i), "jpg": encoded(photo(i), "JPEG"), "txt": "A."} for i in range(5)),
        2,
    )
    tiles = [random_tile(i, 24) for i in range(3)]
    write_parquet(yard.folder / "tiles.parquet", tiles)
    write_folder(yard.folder / "tiles/a", tiles[0])
    torch.save({"weight": torch.ones(99)}, yard.folder / "state.pt")
    yard.write("python/stages.py", (ROOT / "tests/kit/stages.py").read_text())
    (yard.folder / "published").mkdir()
    save_file({"weight": torch.ones(99)}, yard.folder / "published/model.safetensors")


def test_every_bundled_plugin_passes(yard):
    write_files(yard)
    plugins = sorted(BUILD.glob("lib/trainyard/plugins/*.so"))
    env = {
        "PATH": f"{Path(sys.executable).parent}:/usr/bin",
        "WANDB_BASE_URL": "http://127.0.0.1:9",
        "WANDB_ERROR_REPORTING": "false",
    }
    process = yard.start(
        "test-plugin", *plugins, "--examples", ROOT / "tests/kit/examples.toml", env=env
    )
    report = process.communicate(timeout=600)[0]
    assert re.findall("^FAIL.*", report, re.M) == [] and process.returncode == 0
    sources = "".join(file.read_text() for file in ROOT.glob("plugins/**/*.cpp"))
    offered = set(re.findall(r"^TRAINYARD_EXPORT\((\w+), (\w+),", sources, re.M))
    assert set(re.findall(r"^ok +(\w+) (\w+)", report, re.M)) == offered - {
        ("communicator", "nccl"),
        ("model", "image_model"),
        *(("store", name) for name in ("s3", "gs", "hf")),
    }


def test_each_faulty_component_fails_for_its_own_reason(yard):
    lines = yard("test-plugin", BUILD / "tests/kit/faulty.so", status=1).stdout.splitlines()
    found = dict(line.removeprefix("FAIL  ").split(": ", 1) for line in lines)
    assert {name: text[: len(FAULTS.get(name, ""))] for name, text in found.items()} == FAULTS


def test_what_is_no_plugin_of_this_host_is_refused(yard):
    assert "is refused" in yard.fails("test-plugin", BUILD / "tests/abi/other_major.so")
    assert "is no file" in yard.fails("test-plugin", "absent.so")
