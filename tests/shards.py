"""Shards as other programs write them."""

import io
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import tfrecord
import webdataset
from numpy.typing import NDArray
from PIL import Image
from tensorboard.compat.proto.tensor_pb2 import TensorProto
from tensorboard.util.tensor_util import make_tensor_proto


def encoded(image: Image.Image, kind: str) -> bytes:
    file = io.BytesIO()
    image.save(file, kind)
    return file.getvalue()


def write_tars(folder: Path, samples: Iterable[dict[str, object]], per_shard: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with webdataset.ShardWriter(str(folder / "%05d.tar"), per_shard, verbose=0) as writer:
        for sample in samples:
            writer.write(sample)


def serialised(array: NDArray[Any]) -> bytes:
    """What tf.io.serialize_tensor gives."""
    message: TensorProto = make_tensor_proto(array)
    return bytes(message.SerializeToString())


def write_records(
    path: Path, latents: Iterable[NDArray[np.float32]], labels: Iterable[int]
) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = tfrecord.TFRecordWriter(str(path))
    for latent, label in zip(latents, labels, strict=True):
        writer.write({"x": (serialised(latent), "byte"), "y": (int(label), "int")})
    writer.close()
