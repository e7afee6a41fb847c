"""A small random model of each family, as its own library builds it, and a pipeline for it."""

from collections.abc import Callable
from dataclasses import dataclass, field

import diffusers
import timm
import torch
import transformers as hf

from tests.parity.steps import shaken
from tests.texts import json_lines

TOKENS, ROWS, LENGTH, SIDE = 53, 3, 13, 28
SIZES = {"hidden_size": 24, "num_hidden_layers": 3, "num_attention_heads": 3}
SIZES |= {"intermediate_size": 37}
DECODER = SIZES | {"vocab_size": TOKENS, "num_key_value_heads": 1, "pad_token_id": 7}
DECODER |= {"bos_token_id": 1, "eos_token_id": 2, "max_position_embeddings": 40}
STILL = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
BERT = SIZES | STILL | {"vocab_size": TOKENS, "max_position_embeddings": 17, "num_labels": 5}
DISTIL = {"vocab_size": TOKENS, "dim": 24, "n_layers": 2, "n_heads": 3, "hidden_dim": 37}
DISTIL |= {"dropout": 0.0, "attention_dropout": 0.0, "seq_classif_dropout": 0.0, "num_labels": 5}
VISION = SIZES | {"image_size": SIDE, "patch_size": 4}
DINO = {key: value for key, value in VISION.items() if key != "intermediate_size"}
TEXT = SIZES | {"vocab_size": TOKENS, "max_position_embeddings": 15}
TEXT |= {"bos_token_id": 0, "eos_token_id": 9}
TOWERS = {"text_config": TEXT, "vision_config": VISION}
RESNET = {"embedding_size": 6, "hidden_sizes": [12, 20, 28], "depths": [2, 1, 2], "num_labels": 5}
VAE = {"block_out_channels": [8, 16], "norm_num_groups": 2, "latent_channels": 3}
VAE |= {"down_block_types": ["DownEncoderBlock2D"] * 2, "up_block_types": ["UpDecoderBlock2D"] * 2}
TIMM_VIT = {"embed_dim": 24, "depth": 2, "num_heads": 3, "img_size": SIDE, "patch_size": 4}


def rope(kind, **options):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 50.0, **options}}


YARN = rope("yarn", factor=4.0, original_max_position_embeddings=10, beta_fast=1.2, beta_slow=0.1)
LLAMA3 = rope("llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0)
LLAMA3["rope_parameters"]["original_max_position_embeddings"] = 32
# Of the rows below, only the first outgrows the original context.
LONG = rope("longrope", short_factor=[1.0, 1.5], long_factor=[2.0, 5.0], partial_rotary_factor=0.5)
LONG |= {"original_max_position_embeddings": 10}
BOTH_ROPES = {
    "full_attention": {"rope_type": "linear", "factor": 3.0, "rope_theta": 90.0},
    "sliding_attention": {"rope_type": "linear", "factor": 2.0, "rope_theta": 20.0},
}


@dataclass
class Case:
    family: str
    use: str
    model: str  # A class of transformers, or else another library.
    config: dict
    port: str = "logits"
    # What that library gives for the port, from the model and its usual inputs.
    theirs: Callable = lambda model, inputs: model(**inputs).logits
    options: dict = field(default_factory=dict)

    def build(self, folder):
        torch.manual_seed(0)
        if self.model == "diffusers":
            model = shaken(diffusers.AutoencoderKL(**self.config), 0.05)
        elif self.model == "timm":
            name, arguments = self.config["name"], self.config["arguments"]
            model = shaken(timm.create_model(name, num_classes=5, **arguments), 0.02)
            timm.models._hub.save_for_hf(
                model, folder, model_args=arguments, safe_serialization=True
            )
            return model
        else:
            kind = getattr(hf, self.model)
            model = shaken(kind(kind.config_class(**self.config, attn_implementation="eager")))
        model.save_pretrained(folder)
        return model

    def load(self, folder):
        """As its library does, and with no tensor missing or left over."""
        if self.model == "timm":
            return timm.create_model(f"local-dir:{folder}", pretrained=True).train()
        if self.model == "diffusers":
            model, report = diffusers.AutoencoderKL.from_pretrained(
                folder, output_loading_info=True
            )
        else:
            config = hf.AutoConfig.from_pretrained(folder)
            assert config.architectures == [self.model]
            model, report = getattr(hf, self.model).from_pretrained(
                folder,
                output_loading_info=True,
                attn_implementation="eager",
                experts_implementation="eager",
            )
        assert not any(report.values()), report
        return model.train()

    @property
    def wires(self):
        if self.use in ("causal_lm", "text_encoder"):
            segments = ["segments"] * self.model.startswith("Bert")
            return {port: f"batch.{port}" for port in ("ids", "mask", *segments)}
        return {"image": "batch.image"}

    def tables(self, name, weights):
        """The model, and a loss that is the same for each row alone."""
        model = {"use": self.use, "weights": weights, "in": self.wires, **self.options}
        out = f"{name}.{self.port}"
        loss = {"use": "expression", "in": {"x": out}, "value": "sin(x + 1)"}
        if self.use == "causal_lm":
            model["logits"] = True
            wires = {"hidden": f"{name}.hidden", "head": f"{name}.head", "labels": "batch.labels"}
            loss = {"use": "next_token", "chunk": TOKENS * 7, "in": wires}
        elif "ForToken" in self.model:
            loss = {"use": "cross_entropy", "in": {"logits": out, "target": "batch.tags"}}
        tables = {f"model.{name}": model, f"loss.{name}_loss": loss}
        if self.has_experts:
            tables[f"loss.{name}_even"] = {"use": "mean", "in": {"value": f"{name}.balance"}}
        return tables

    @property
    def has_experts(self):
        return "num_experts_per_tok" in self.config


def decoder(family, name, **config):
    return Case(family, "causal_lm", f"{name}ForCausalLM", DECODER | config)


def output(name):
    return lambda model, inputs: getattr(model(**inputs), name)


def mean_of_tokens(model, inputs):
    return model(**inputs).last_hidden_state.mean(1)


def siglip_text(model, inputs):
    ids = inputs["input_ids"]
    return model(torch.nn.functional.pad(ids, (0, 15 - ids.shape[1]), value=1)).pooler_output


def autoencoded(model, inputs):
    return model(inputs["pixel_values"]).sample


def of_timm(model, inputs):
    return model(inputs["pixel_values"])


def encoder(family, name, config, *output):
    return Case(family, "text_encoder", name, config, *output)


def classifier(family, name, config, use="vit"):
    model = f"{name}ForImageClassification"
    return Case(family, use, model, config | {"num_labels": 5}, options={"classes": 5})


def tower(family, name, config, theirs):
    return Case(family, "vit", name, config, "features", output(theirs), {"classes": 0})


WINDOW = {"sliding_window": 4}
EXPERTS = {"num_experts_per_tok": 2, "experts_implementation": "eager"}
GEMMA = {"head_dim": 16, "query_pre_attn_scalar": 5, **WINDOW}
GPT2 = {"vocab_size": TOKENS, "n_embd": 24, "n_layer": 2, "n_head": 3, "n_inner": 37}
GPT2 |= {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0, "n_positions": 40}
GPT2 |= {"bos_token_id": 1, "eos_token_id": 1}

CASES = {
    "llama": decoder("llama", "Llama", head_dim=16, tie_word_embeddings=True, **LLAMA3),
    "qwen2": decoder(
        "qwen2", "Qwen2", use_sliding_window=True, max_window_layers=1, **WINDOW, **YARN
    ),
    "qwen3": decoder(
        "qwen3", "Qwen3", head_dim=16, attention_bias=True, **rope("linear", factor=2.0)
    ),
    "qwen3_moe": decoder(
        "qwen3_moe",
        "Qwen3Moe",
        num_experts=5,
        moe_intermediate_size=11,
        mlp_only_layers=[1],
        **EXPERTS,
    ),
    "mistral": decoder("mistral", "Mistral", **WINDOW),
    "mixtral": decoder("mixtral", "Mixtral", num_local_experts=3, **EXPERTS),
    "gemma2": decoder(
        "gemma2", "Gemma2", attn_logit_softcapping=2.0, final_logit_softcapping=3.0, **GEMMA
    ),
    "gemma3": decoder(
        "gemma3", "Gemma3", sliding_window_pattern=2, rope_parameters=BOTH_ROPES, **GEMMA
    ),
    "phi3": decoder("phi3", "Phi3", sliding_window=6, **LONG),
    "smollm3": decoder(
        "smollm3",
        "SmolLM3",
        no_rope_layer_interval=2,
        use_sliding_window=True,
        mlp_bias=True,
        **WINDOW,
    ),
    "olmo2": decoder("olmo2", "Olmo2"),
    "gpt2": Case("gpt2", "causal_lm", "GPT2LMHeadModel", GPT2),
    "bert": encoder("bert", "BertForSequenceClassification", BERT),
    "bert_bare": encoder("bert", "BertModel", BERT, "embedding", mean_of_tokens),
    "roberta": encoder("roberta", "RobertaForSequenceClassification", BERT),
    "xlm_roberta": encoder("xlm_roberta", "XLMRobertaForTokenClassification", BERT),
    "distilbert": encoder("distilbert", "DistilBertForSequenceClassification", DISTIL),
    "clip_text": encoder(
        "clip_text",
        "CLIPTextModelWithProjection",
        TEXT | {"projection_dim": 7},
        "embedding",
        output("text_embeds"),
    ),
    "siglip_text": encoder(
        "siglip_text", "SiglipTextModel", TEXT | {"projection_size": 7}, "embedding", siglip_text
    ),
    "vit": classifier("vit", "ViT", VISION),
    "dinov2": classifier("dinov2", "Dinov2", DINO | {"mlp_ratio": 3, "use_mask_token": False}),
    "dinov2_swiglu": tower(
        "dinov2_swiglu",
        "Dinov2Model",
        DINO | {"use_swiglu_ffn": True, "use_mask_token": False},
        "pooler_output",
    ),
    "clip_vision": tower(
        "clip_vision",
        "CLIPVisionModelWithProjection",
        VISION | {"projection_dim": 7},
        "image_embeds",
    ),
    "clip_classifier": classifier("clip_vision", "CLIP", TOWERS),
    "siglip_vision": tower(
        "siglip_vision", "SiglipVisionModel", VISION | {"patch_size": 5}, "pooler_output"
    ),
    "siglip_classifier": classifier("siglip_vision", "Siglip", TOWERS),
    "resnet": classifier("resnet", "ResNet", RESNET, "resnet"),
    "resnet_basic": classifier("resnet", "ResNet", RESNET | {"layer_type": "basic"}, "resnet"),
    "timm_vit": Case(
        "timm_vit",
        "vit",
        "timm",
        {"name": "vit_tiny_patch16_224", "arguments": TIMM_VIT},
        theirs=of_timm,
        options={"classes": 5},
    ),
    "autoencoder_kl": Case(
        "autoencoder_kl",
        "vae",
        "diffusers",
        VAE | {"scaling_factor": 0.4, "shift_factor": 0.1},
        "image",
        autoencoded,
        {"sample": False, "reconstruct": True},
    ),
}


def write_batch(yard):
    """One row is whole, one is padded at its end, and one at its start."""
    torch.manual_seed(1)
    ids = torch.randint(10, TOKENS, (ROWS, LENGTH))
    ids[:, 4], ids[0, 2] = 9, 7
    mask = torch.ones(ROWS, LENGTH, dtype=torch.bool)
    mask[1, 6:] = mask[2, :4] = False
    batch = {
        "ids": ids,
        "mask": mask,
        "segments": torch.randint(2, ids.shape),
        "labels": ids.masked_fill(~(mask & mask.roll(1, 1)) | (torch.rand(ids.shape) < 0.2), -100),
        "tags": torch.randint(5, ids.shape).masked_fill(~mask, -100),
        "image": torch.randn(ROWS, 3, SIDE, SIDE),
    }
    rows = [{name: values[i].tolist() for name, values in batch.items()} for i in range(ROWS)]
    yard.write("rows.jsonl", json_lines(rows))
    return batch


ONE_STEP = {
    "run": {"steps": 1, "batch_size": ROWS, "threads": 1, "precision": "fp32"},
    "dataset.train": {"use": "json", "files": "rows.jsonl", "shuffle": False},
    "optimizer.main": {"use": "sgd", "lr": 1},
}


def row_inputs(case, batch, row):
    """One text without its padding, which must change nothing."""
    names = {"ids": "input_ids", "segments": "token_type_ids"}
    real = batch["mask"][row]
    return {names[port]: batch[port][row, real][None] for port in case.wires if port in names}


def outputs_of(case, model, batch):
    """For texts, a list with each row's."""
    if "image" in case.wires:
        return case.theirs(model, {"pixel_values": batch["image"]})
    return [case.theirs(model, row_inputs(case, batch, row))[0] for row in range(ROWS)]


def loss_of(case, model, batch):
    outputs = outputs_of(case, model, batch)
    entropy = torch.nn.functional.cross_entropy
    if "ForToken" in case.model:
        return entropy(torch.cat(outputs), batch["tags"][batch["mask"]])
    if case.use != "causal_lm":
        return torch.stack(list(outputs)).add(1).sin().mean()
    labels = [row[real][1:] for row, real in zip(batch["labels"], batch["mask"], strict=True)]
    loss = entropy(torch.cat([logits[:-1] for logits in outputs]), torch.cat(labels))
    for row in range(ROWS * case.has_experts):
        loss = (
            loss + model(**row_inputs(case, batch, row), output_router_logits=True).aux_loss / ROWS
        )
    return loss
