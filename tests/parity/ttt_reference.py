"""DiT's other mixers, token by token, with the inner gradients left to autograd."""

import torch
from torch.nn import functional


def rotated(x, position):
    angles = position * 10000 ** (-torch.arange(0, len(x), 2, dtype=x.dtype) / len(x))
    return torch.view_as_real(
        torch.view_as_complex(x.reshape(-1, 2).contiguous()) * torch.exp(1j * angles)
    ).flatten()


def one_way(w, x, queries, keys, values, chunk, causal):
    """For one sample: x is [T, width] and the others [T, heads, head width]."""
    outputs, losses = [], []
    for head in range(queries.shape[1]):

        def inner(weights, z, head=head):
            z = z @ weights[0] + weights[1]
            if len(weights) > 2:
                z = functional.gelu(z, approximate="tanh") @ weights[2] + weights[3]
            return functional.layer_norm(
                z, z.shape[-1:], w["norm_weight"][head, 0], w["norm_bias"][head, 0], 1e-6
            )[0]

        initial = start = now = [w[name][head] for name in ("w1", "b1", "w2", "b2") if name in w]
        rates = (
            0.1
            * functional.linear(x, w["rate.weight"], w["rate.bias"])[:, head].sigmoid()
            / keys.shape[2]
        )
        q, k = (
            [rotated(part[t, head], t % chunk) for t in range(len(x))] for part in (queries, keys)
        )

        def loss(weights, t, head=head, k=k, inner=inner):
            return (inner(weights, k[t]) - (values[t, head] - k[t])).square().sum() / 2

        for t in range(len(x)):
            first = t - t % chunk
            start = now if t == first else start
            size = 1 / (t - first + 1) if causal else 1 / (chunk + 1)
            if "step_offsets" in w:
                size = (size + w["step_offsets"][t - first]).clamp_min(0)
            now = start
            for j in range(first, t + 1 if causal else min(first + chunk, len(x))):
                gradients = torch.autograd.grad(loss(start, j), start, create_graph=True)
                now = [
                    weight - size * rates[j] * g for weight, g in zip(now, gradients, strict=True)
                ]
            outputs.append(q[t] + inner(now, q[t]))
            losses.append([loss(weights, t).item() for weights in (initial, start, now)])
    return torch.stack(outputs).unflatten(0, (-1, len(x))).transpose(0, 1).flatten(1), torch.tensor(
        losses
    ).mean(0)


class Mixer(torch.nn.Module):
    """Stands in for a block's attention in diffusers."""

    def __init__(self, weights, heads, options):
        super().__init__()
        self.w, self.heads, self.options, self.losses = weights, heads, options, []

    def forward(self, x, **_):
        parts = functional.linear(x, self.w["qkv.weight"], self.w["qkv.bias"]).unflatten(
            2, (3, self.heads, -1)
        )
        mix = self.attend if self.options["mixer"] == "linear" else self.train_both_ways
        mixed = torch.stack(
            [mix(one, *three.unbind(1)) for one, three in zip(x, parts, strict=True)]
        )
        return functional.linear(mixed, self.w["proj.weight"], self.w["proj.bias"])

    def attend(self, _, queries, keys, values):
        scores = torch.einsum("thd,shd->ths", functional.elu(queries) + 1, functional.elu(keys) + 1)
        return torch.einsum("ths,shd->thd", scores / scores.sum(2, keepdim=True), values).flatten(1)

    def train_both_ways(self, *inputs):
        def way(prefix, tensors):
            own = {k.removeprefix(prefix): x for k, x in self.w.items() if k.startswith(prefix)}
            return one_way(own, *tensors, self.options["chunk"], self.options["causal"])

        there, first = way("forwards.", inputs)
        back, second = way("backwards.", [x.flip(0) for x in inputs])
        self.losses.append((first + second) / 2)
        return functional.layer_norm(
            there * back.flip(0), there.shape[1:], self.w["norm.weight"], self.w["norm.bias"], 1e-6
        )
