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


class Cache:
    pass


class Step(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(16, 16)

    def forward(self, x, *, extras):
        y = torch.dropout(self.linear(x + extras["first"]), 0.2, self.training)
        return {"x": x + extras["share"] * y.tanh()}, None


class Stack(torch.nn.Module):
    """Its blocks take and give tensors within other values."""

    def __init__(self, cache=False):
        super().__init__()
        self.cache = Cache() if cache else None
        self.stem, self.head = torch.nn.Linear(784, 16), torch.nn.Linear(16, 10)
        self.steps = torch.nn.ModuleList(Step() for _ in range(3))

    def forward(self, image):
        print("the first step has", self.steps[0].linear.weight.untyped_storage().nbytes(), "bytes")
        x = first = self.stem(image.flatten(1))
        for step in self.steps:
            x = step(x, extras={"first": first, "share": 0.5, "cache": self.cache})[0]["x"]
        return self.head(x)


def backend():
    def compile_graph(graph, _inputs):
        print("a graph is compiled")
        return graph.forward

    return compile_graph


def errors(prediction, target):
    return (prediction - target).abs()


def spread(values):
    return {"std": values.std(), "median": values.median()}


def shift(x, by):
    x += by * (torch.rand(()) + random.random())  # In place, as many transforms are.
    return x


def collate(samples):
    return torch.utils.data.default_collate(samples) | {"size": len(samples)}


def halving(lr, step, period):
    return lr / 2 ** (step // period)


class Patience:
    def __init__(self):
        self.losses = []
        self.updates = 0

    def after_update(self, run):
        self.updates += 1

    def after_record(self, run, record):
        self.losses.append(record["train/loss"])
        run.log("own/mean", sum(self.losses) / len(self.losses))
        run.log("own/norm", sum(x.square().sum() for x in run.parameters().values()))
        run.add_file("own/bytes", ".bin", bytes(range(256)))
        if self.updates == 6:
            run.stop("six are enough")


def first_outputs(run, record):
    run.log("own/first", run.outputs("val", 2, ["net.output"])["net.output"].sum())


def penalty(y, x):
    return torch.autograd.grad(y.sum(), x, create_graph=True)[0].square()
