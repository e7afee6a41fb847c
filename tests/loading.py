"""Datasets through the real loader, many in one process."""

import numpy as np

from tests.pictures import read_dump, toml


def pipeline(yard, datasets, ports=("image",), batch=1):
    lines = [
        f"run = {toml({'batch_size': batch, 'validate': [n for n in datasets if n != 'train']})}"
    ]
    lines += [f"model.dump = {toml({'use': 'dump', 'in': {p: f'batch.{p}' for p in ports}})}"]
    lines += [f"dataset.{name} = {toml(table)}" for name, table in datasets.items()]
    return yard.write("load.toml", "\n".join(lines))


def load(yard, datasets, ports=("image",), batch=1, **options):
    """For each port, what every batch held; of batches of one, the samples."""
    yard.log = yard("eval", pipeline(yard, datasets, ports, batch), **options).stderr
    values = {port: [] for port in ports}
    for port, value in read_dump(yard.folder / "dump"):
        values[port].append(value if batch > 1 or isinstance(value, str) else value[0])
    return values


def pictures(yard, root, chains, **options):
    """The pictures below `root` through each list of transforms in turn, as [H, W, C]."""
    base = {"use": "image_folder", "root": root, "labels": False, **options}
    datasets = {f"d{i}": base | {"transforms": chain} for i, chain in enumerate(chains)}
    return [image.transpose(1, 2, 0) for image in load(yard, datasets)["image"]]


def save(yard, name, image, format=None, **options):
    path = yard.folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, format, **options)
    return path


def gaps(ours, theirs):
    theirs = np.atleast_3d(np.asarray(theirs))
    assert ours.shape == theirs.shape
    return abs(ours.astype(float) - theirs)
