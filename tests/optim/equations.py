"""The published equations in plain torch, for optimizers that torch and timm lack."""

import math

import torch
from torch.optim._muon import _zeropower_via_newtonschulz


class ByEquation(torch.optim.Optimizer):
    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for w in group["params"]:
                s = self.state[w]
                s["t"] = s.get("t", 0) + 1
                w.copy_(self.update(w, w.grad, s, **group))


class FTML(ByEquation):
    def update(self, w, g, s, lr, weight_decay=0, betas=(0.6, 0.999), eps=1e-8, **_):
        (b1, b2), t = betas, s["t"]
        h = g + weight_decay * w
        s["v"] = b2 * s.get("v", 0) + (1 - b2) * h**2
        d = (1 - b1**t) / lr * ((s["v"] / (1 - b2**t)).sqrt() + eps)
        s["z"] = b1 * s.get("z", 0) + (1 - b1) * h - (d - b1 * s.get("d", 0)) * w
        s["d"] = d
        return -s["z"] / d


class FTRL(ByEquation):
    def update(self, w, g, s, lr, weight_decay=0, l1=0.01, beta=1, **_):
        n = s.get("n", torch.zeros_like(w))
        z = s["z"] = s.get("z", 0) + g - ((n + g**2).sqrt() - n.sqrt()) * w / lr
        n = s["n"] = n + g**2
        return -z.sign() * (z.abs() - l1).clamp(min=0) / ((beta + n.sqrt()) / lr + weight_decay)


class Signum(ByEquation):
    def update(self, w, g, s, lr, weight_decay=0, momentum=0.9, decoupled_weight_decay=False, **_):
        if decoupled_weight_decay:
            w = (1 - lr * weight_decay) * w
        else:
            g = g + weight_decay * w
        s["b"] = momentum * s.get("b", 0) + (1 - momentum) * g
        return w - lr * s["b"].sign()


class Lion(ByEquation):
    def update(self, w, g, s, lr, weight_decay=0, betas=(0.9, 0.99), **_):
        m = s.get("m", torch.zeros_like(w))
        s["m"] = m.lerp(g, 1 - betas[1])
        return (1 - lr * weight_decay) * w - lr * m.lerp(g, 1 - betas[0]).sign()


class AdEMAMix(ByEquation):
    def update(self, w, g, s, lr, weight_decay=0, betas=(0.9, 0.999, 0.9999), eps=1e-8, **_):
        (b1, b2, b3), t = betas, s["t"]
        s["m1"] = s.get("m1", torch.zeros_like(w)).lerp(g, 1 - b1)
        s["m2"] = s.get("m2", torch.zeros_like(w)).lerp(g, 1 - b3)
        s["v"] = b2 * s.get("v", 0) + (1 - b2) * g**2
        u = (s["m1"] / (1 - b1**t) + 5 * s["m2"]) / ((s["v"] / (1 - b2**t)).sqrt() + eps)
        return w - lr * (u + weight_decay * w)


class ScheduleFreeAdamW(ByEquation):
    def update(self, y, g, s, lr, weight_decay=0, betas=(0.9, 0.999), eps=1e-8, **_):
        (b1, b2), t = betas, s["t"]
        z = s.get("z", y)
        x = (y - (1 - b1) * z) / b1
        s["v"] = b2 * s.get("v", 0) + (1 - b2) * g**2
        z = s["z"] = z - lr * (g / ((s["v"] / (1 - b2**t)).sqrt() + eps) + weight_decay * y)
        s["top"] = max(s.get("top", 0), lr)
        s["sum"] = s.get("sum", 0) + s["top"] ** 2
        c = s["top"] ** 2 / s["sum"]
        return (1 - b1) * z + b1 * ((1 - c) * x + c * z)


class SOAP(ByEquation):
    """The paper's form, with the momentum outside the bases."""

    def update(self, w, g, s, lr, weight_decay=0.01, betas=(0.95, 0.95), eps=1e-8, **group):
        (b1, b2), t = betas, s["t"] - 1
        most = group["max_precondition_dim"] if g.ndim > 1 and g.numel() else -1
        dimensions = [k for k, size in enumerate(g.shape) if size <= most]

        def turned(x, back=False):
            for k in dimensions:
                x = (x.movedim(k, -1) @ (s["Q", k].T if back else s["Q", k])).movedim(-1, k)
            return x

        if t:
            s["m"] = s.get("m", torch.zeros_like(w)).lerp(g, 1 - b1)
            s["v"] = s.get("v", torch.zeros_like(w)).lerp(turned(g) ** 2, 1 - b2)
            u = turned(turned(s["m"]) / (s["v"].sqrt() + eps), back=True)
            w = (1 - lr * weight_decay) * (w - lr * math.sqrt(1 - b2**t) / (1 - b1**t) * u)
        for k in dimensions:
            others = [other for other in range(g.ndim) if other != k]
            gram = torch.tensordot(g, g, (others, others))
            gram = s["L", k] = s.get(("L", k), torch.zeros_like(gram)).lerp(gram, 1 - b2)
            if t == 0:
                s["Q", k] = (
                    torch.linalg.eigh(gram)[1].flip(1) if gram.isfinite().all() else gram * math.nan
                )
            elif t % group["precondition_frequency"] == 0:
                order = (s["Q", k].T @ gram @ s["Q", k]).diagonal().argsort(descending=True)
                s["v"] = s["v"].index_select(k, order)
                s["Q", k] = torch.linalg.qr(gram @ s["Q", k][:, order])[0]
        return w


class NorMuon(ByEquation):
    """Its authors' form, around torch's Newton–Schulz iteration."""

    def update(self, w, g, s, lr, weight_decay=0, momentum=0.95, beta2=0.95, eps=1e-7, **_):
        if not w.numel():
            return w
        s["m"] = s.get("m", torch.zeros_like(w)).lerp(g, 1 - momentum)
        o = _zeropower_via_newtonschulz(g.lerp(s["m"], momentum), (3.4445, -4.775, 2.0315), 5, eps)
        o = o.to(w)
        s["v"] = beta2 * s.get("v", 0) + (1 - beta2) * o.square().mean(1, keepdim=True)
        u = o / (s["v"].sqrt() + 1e-10)
        u *= o.norm() / (u.norm() + 1e-10) * max(1, w.shape[0] / w.shape[1]) ** 0.5
        return (1 - lr * weight_decay) * w - lr * u


class Prodigy(torch.optim.Optimizer):
    """The paper's Adam version, with a rate for each group."""

    d, r = None, 0.0

    @torch.no_grad()
    def step(self):
        first = {"betas": (0.9, 0.999), "eps": 1e-8} | self.param_groups[0]
        (b1, b2), eps, d = first["betas"], first["eps"], self.d or first["d0"]
        stepped = [(w, p) for p in self.param_groups for w in p["params"] if w.grad is not None]
        self.r *= b2**0.5
        for w, group in stepped:
            s, g, weight = self.state[w], w.grad, d * d * group["lr"]
            s["m"] = b1 * s.get("m", 0) + (1 - b1) * d * g
            s["v"] = b2 * s.get("v", 0) + (1 - b2) * d * d * g * g
            s["s"] = b2**0.5 * s.get("s", 0) + weight * g
            self.r += weight * (g * (s.setdefault("w0", w.clone()) - w)).sum().item()
        self.d = max(
            d, self.r / (sum(self.state[w]["s"].abs().sum().item() for w, _ in stepped) or 1)
        )
        for w, group in stepped:
            u = self.state[w]["m"] / (self.state[w]["v"].sqrt() + self.d * eps)
            w.copy_((1 - d * group["lr"] * group["weight_decay"]) * w - d * group["lr"] * u)
