"""What a user might write for the plugin `python`."""

import random

import numpy as np
import torch


class Draws:
    classes = ("even", "odd")

    def __len__(self):
        return 24

    def __getitem__(self, index):
        x = torch.randn(4) + random.random() + np.random.rand()
        return {"x": x, "label": index % 2, "ids": torch.randint(16, (6,))}


def next_token(logits, ids):
    terms = torch.nn.functional.cross_entropy(logits[:, :-1].mT, ids[:, 1:], reduction="none")
    return terms.sum(), terms.numel()


def broken(logits, target):
    return logits.sum() / len(target.no_such_thing)
