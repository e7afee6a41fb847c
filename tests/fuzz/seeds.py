"""Valid inputs for each fuzz target, from the programs that write such files."""

import gzip
import io
import json
import tarfile
from pathlib import Path

import numpy as np
import safetensors.torch
import tokenizers
import torch
from PIL import Image
from tokenizers import decoders, normalizers, pre_tokenizers, processors

from tests.chat.test_rows import FORMS, PAIRS, WITH_TOOLS
from tests.chat.test_templates import SNIPPETS
from tests.compose.test_formulas import FORMULAS
from tests.harness import QUICKSTART
from tests.shards import write_records

TEXT = "The Rays of Light, 1704: naïve <s> reflexions.\n"


def written(write):
    file = io.BytesIO()
    write(file)
    return file.getvalue()


def tar(file, kind):
    with tarfile.open(fileobj=file, mode="w", format=kind) as archive:
        for name in ("a/0.txt", "a/0.cls", f"{'é' * 60}.txt"):
            member = tarfile.TarInfo(name)
            member.size = 3
            archive.addfile(member, io.BytesIO(b"123"))


def tokenizer(by_bytes):
    made = tokenizers.Tokenizer(
        tokenizers.models.BPE(unk_token="<unk>", byte_fallback=not by_bytes)
    )
    if by_bytes:
        made.normalizer = normalizers.NFC()
        splits = [
            pre_tokenizers.Split(tokenizers.Regex(r"\p{N}+"), "isolated"),
            pre_tokenizers.Digits(),
        ]
        made.pre_tokenizer = pre_tokenizers.Sequence([*splits, pre_tokenizers.ByteLevel()])
        made.decoder = decoders.ByteLevel()
    else:
        made.normalizer = normalizers.Sequence(
            [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        )
        made.pre_tokenizer = pre_tokenizers.Metaspace()
        steps = [
            decoders.Replace("▁", " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", 1),
        ]
        made.decoder = decoders.Sequence(steps)
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=45, special_tokens=["<unk>", "<s>"], show_progress=False
    )
    made.train_from_iterator([TEXT], trainer)
    made.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return f"{TEXT}\0{made.to_str()}".encode()


def encoder_tokenizer(by_scores):
    """WordPiece as BERT has it, or Unigram with a table of replacements that has no entry."""
    if by_scores:
        made = tokenizers.Tokenizer(
            tokenizers.models.Unigram([("<unk>", 0), ("▁", -1), ("he", -2)], 0)
        )
        table = normalizers.Precompiled((16).to_bytes(4, "little") + bytes(16) + b"a\0")
        made.normalizer = normalizers.Sequence([normalizers.Strip(), table])
        made.pre_tokenizer = pre_tokenizers.Metaspace()
    else:
        made = tokenizers.Tokenizer(tokenizers.models.WordPiece({"[UNK]": 0, "the": 1, "##s": 2}))
        made.normalizer = normalizers.BertNormalizer()
        made.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        made.decoder = decoders.WordPiece()
    made.post_processor = processors.BertProcessing(("a", 1), ("b", 2))
    return f"{TEXT}\0{made.to_str()}".encode()


def seeds(scratch: Path) -> dict[str, list[bytes]]:
    tensors = {"a": torch.ones(2, 3), "b.c": torch.arange(3)}
    saved = {"model": tensors | {"view": tensors["a"].T, "p": torch.nn.Parameter(torch.ones(1))}}
    exif = Image.Exif()
    exif.update({0x10F: "Maker", 0x112: 6})
    idx = b"\0\0\x0b\x02\0\0\0\x02\0\0\0\x01abcd"
    write_records(scratch / "records", [np.ones((1, 2, 2), "float32")], [3])
    record = (scratch / "records").read_bytes()
    table = 'Title\r\nPath;label\r\n"a;""b.jpg";1\r\n\r\nc.jpg;"x\ny"\r\n'
    references = (
        'a = { b = [1, "${c}"], use = "x" }\nc = "${here}/${env.NONE:-1}$${"\nd = "${a.b.1}"\n'
    )
    return {
        "conversation": [
            json.dumps(row).encode() for row in (WITH_TOOLS, *PAIRS, *(row for row, _ in FORMS))
        ],
        "csv": [table.encode(), table.encode("utf-16"), b'{"path": "a", "label": 1}\n'],
        "exif": [exif.tobytes()],
        "formula": [text.encode() for text in FORMULAS],
        "idx": [idx, gzip.compress(idx)],
        "interpolation": [
            f"{references}\0a.use = 'x'\ne = '${{a}}'\n".encode(),
            QUICKSTART.read_bytes().replace(b".info.classes", b".use")
            + b"\0dataset.train.transforms.flip.p = 0",
        ],
        "jinja": [text.encode() for text in SNIPPETS],
        "npy": [
            written(lambda f, t=t: np.save(f, np.ones((2, 3), t))) for t in ("<f4", ">i2", "?")
        ],
        "pickle": [
            written(
                lambda f, z=z, p=p: torch.save(
                    saved, f, pickle_protocol=p, _use_new_zipfile_serialization=z
                )
            )
            for z, p in ((True, 2), (False, 2), (False, 4))
        ],
        "picture": [
            written(
                lambda f, m=mode, k=kind: (
                    Image.radial_gradient("L").resize((9, 7)).convert(m).save(f, k)
                )
            )
            for kind in ("BMP", "GIF", "TIFF")
            for mode in ("1", "P", "RGB", "RGBA")
        ],
        "safetensors": [safetensors.torch.save(tensors, {"format": "pt"})],
        "tar": [
            written(lambda f, k=k: tar(f, k))[:5632]
            for k in (tarfile.GNU_FORMAT, tarfile.PAX_FORMAT)
        ],
        "tfrecord": [b"R" + 2 * record, b"E" + record[12:-4]],
        "tokenizer": [
            make(way) for make in (tokenizer, encoder_tokenizer) for way in (True, False)
        ],
    }
