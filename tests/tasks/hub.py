"""Small random models under the names that the tasks download, in a cache of the hub."""

import functools

import timm
import torch
import transformers as hf
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from tests.tasks.references import DISTILBERT, MINILM, RESNET

LETTERS = "abcdefghijklmnopqrstuvwxyz"
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *LETTERS, *(f"##{c}" for c in LETTERS)]


def snapshot(home, name):
    folder = home / "hub" / f"models--{name.replace('/', '--')}"
    (folder / "refs").mkdir(parents=True)
    (folder / "refs/main").write_text("0" * 40)
    for part in ("snapshots", ".no_exist"):
        (folder / part / ("0" * 40)).mkdir(parents=True)
    (folder / ".no_exist" / ("0" * 40) / "chat_template.jinja").touch()
    return folder / "snapshots" / ("0" * 40)


def save_encoder(model, folder):
    model.save_pretrained(folder)
    hf.BertTokenizer({token: i for i, token in enumerate(VOCABULARY)}).save_pretrained(folder)


@functools.cache
def environment(home):
    torch.manual_seed(0)
    sizes = {"vocab_size": len(VOCABULARY), "hidden_size": 16, "num_hidden_layers": 1}
    sizes |= {"num_attention_heads": 2}
    distil = hf.DistilBertForMaskedLM(hf.DistilBertConfig(**sizes, hidden_dim=24))
    save_encoder(distil, snapshot(home, DISTILBERT))
    save_encoder(hf.BertModel(hf.BertConfig(**sizes, intermediate_size=24)), home / "bert")
    parts = [modules.Transformer(str(home / "bert")), modules.Pooling(16), modules.Normalize()]
    SentenceTransformer(modules=parts).save(str(snapshot(home, MINILM)), create_model_card=False)
    resnet = timm.create_model("resnet18", pretrained_cfg_overlay={"input_size": (3, 32, 32)})
    timm.models._hub.save_for_hf(resnet, snapshot(home, RESNET), safe_serialization=True)
    return {"HF_HOME": str(home), "HF_HUB_OFFLINE": "1"}
