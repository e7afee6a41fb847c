"""The pipelines of pipelines/examples in plain PyTorch.

Each function builds the networks, and returns them with the ports whose values it needs (the batch
and the draws) and a function that trains one step on those and returns the losses.
"""

import copy

import torch
from torch import nn
from torch.nn import functional as f


def warming_up(modules, lr):
    optimizer = torch.optim.AdamW([p for module in modules for p in module.parameters()], lr)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1 / 51, total_iters=50)

    def update(**losses):
        optimizer.zero_grad()
        sum(losses.values()).backward()
        optimizer.step()
        schedule.step()
        return losses

    return update


def distil():
    teacher = nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2),
        nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2),
        nn.Flatten(), nn.Linear(1568, 128), nn.ReLU(), nn.Linear(128, 10),
    )  # fmt: skip
    student = nn.Sequential(nn.Flatten(), nn.Linear(784, 64), nn.ReLU(), nn.Linear(64, 10))
    update = warming_up([teacher, student], 3e-3)

    def step(image, label, source):
        t, s = teacher(image), student(image)
        return update(
            teach=f.cross_entropy(t, label),
            labels=f.cross_entropy(s[source == 0], label[source == 0]),
            distil=4 * f.cross_entropy(s / 2, (t.detach() / 2).softmax(1)),
        )

    return (
        {"teacher": teacher, "student": student},
        ["batch.image", "batch.label", "batch.source"],
        step,
    )


def gan():
    generator = nn.Sequential(
        nn.Linear(64, 1568), nn.Unflatten(1, (32, 7, 7)), nn.ReLU(),
        nn.ConvTranspose2d(32, 32, 4, 2, 1), nn.GroupNorm(4, 32), nn.ReLU(),
        nn.ConvTranspose2d(32, 1, 4, 2, 1), nn.Sigmoid(),
    )  # fmt: skip
    critic = nn.Sequential(
        nn.Conv2d(1, 16, 4, 2, 1), nn.LeakyReLU(0.2), nn.Conv2d(16, 32, 4, 2, 1), nn.LeakyReLU(0.2),
        nn.Flatten(), nn.Linear(1568, 1),
    )  # fmt: skip
    optimizers = {
        m: torch.optim.Adam(m.parameters(), 1e-3, (0.5, 0.999)) for m in (critic, generator)
    }

    def taken_for(truth, images):
        return f.binary_cross_entropy_with_logits(
            critic(images), torch.full((len(images), 1), truth)
        )

    def update(module, **losses):
        module.zero_grad()
        sum(losses.values()).backward()
        optimizers[module].step()
        return losses

    def step(image, z):
        losses = update(
            critic, real=taken_for(1.0, image), fake=taken_for(0.0, generator(z).detach())
        )
        return losses | update(generator, fool=taken_for(1.0, generator(z)))

    return {"generator": generator, "critic": critic}, ["batch.image", "noise.z"], step


def vae():
    encoder = nn.Sequential(nn.Flatten(), nn.Linear(784, 400), nn.ReLU(), nn.Linear(400, 32))
    decoder = nn.Sequential(
        nn.Linear(16, 200), nn.ReLU(), nn.Linear(200, 400), nn.ReLU(), nn.Linear(400, 784)
    )
    update = warming_up([encoder, decoder], 2e-3)

    def step(image, z, mean, log_var):
        noise = (z - mean) / (log_var / 2).exp()
        mean, log_var = encoder(image).chunk(2, 1)
        latent = torch.distributions.Normal(mean, (log_var / 2).exp())
        logits = decoder(mean + latent.stddev * noise)
        return update(
            pixels=784 * f.binary_cross_entropy_with_logits(logits, image.flatten(1)),
            kl=torch.distributions.kl_divergence(latent, torch.distributions.Normal(0, 1))
            .sum(1)
            .mean(),
        )

    return (
        {"encoder": encoder, "decoder": decoder},
        ["batch.image", "latent.z", "latent.mean", "latent.log_var"],
        step,
    )


def head(width):
    return nn.Sequential(
        nn.Linear(width, 128, False), nn.BatchNorm1d(128), nn.SiLU(), nn.Linear(128, 32, False)
    )


def for_two_views():
    encoder = nn.Sequential(
        nn.Conv2d(1, 16, 3, 2, bias=False), nn.BatchNorm2d(16), nn.SiLU(),
        nn.Conv2d(16, 32, 3, 2, bias=False), nn.BatchNorm2d(32), nn.SiLU(),
        nn.Conv2d(32, 64, 3, bias=False), nn.BatchNorm2d(64), nn.SiLU(),
        nn.AdaptiveAvgPool2d(1), nn.Flatten(),
    )  # fmt: skip
    return encoder, head(64), nn.Linear(64, 10)


VIEWS = ["batch.image", "batch.image2", "batch.label"]


def simclr():
    encoder, projector, probe = for_two_views()
    update = warming_up([encoder, projector, probe], 1e-2)

    def step(image, image2, label):
        features = encoder(image)
        z = f.normalize(torch.cat([projector(features), projector(encoder(image2))]))
        logits = (z @ z.T / 0.2).fill_diagonal_(-torch.inf)
        return update(
            views=f.cross_entropy(logits, torch.arange(len(z)).roll(len(image))),
            classify=f.cross_entropy(probe(features.detach()), label),
        )

    return {"encoder": encoder, "projector": projector, "probe": probe}, VIEWS, step


def byol():
    (encoder, projector, probe), predictor = for_two_views(), head(32)
    update = warming_up([encoder, projector, probe, predictor], 1e-2)
    online = nn.Sequential(encoder, projector)
    slow = copy.deepcopy(online).eval().requires_grad_(False)

    def step(image, image2, label):
        features = encoder(image)
        p, p2 = predictor(projector(features)), predictor(online(image2))
        distances = [
            (f.normalize(a) - f.normalize(slow(b))).square().sum(1)
            for a, b in ((p, image2), (p2, image))
        ]
        losses = update(
            agree=torch.cat(distances).mean(),
            classify=f.cross_entropy(probe(features.detach()), label),
        )
        for average, live in zip(slow.parameters(), online.parameters(), strict=True):
            average.lerp_(live.detach(), 0.1)
        for kept, live in zip(slow.buffers(), online.buffers(), strict=True):
            kept.copy_(live)
        return losses

    return (
        {"encoder": encoder, "projector": projector, "probe": probe, "predictor": predictor},
        VIEWS,
        step,
    )
