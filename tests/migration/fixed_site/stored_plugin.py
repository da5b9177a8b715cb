"""The plug-in of the stored databases. An edit to its code would make their runs another's."""

import torch

import optim


class Fragile(torch.optim.SGD):
    def step(self):
        if self.param_groups[0]["momentum"] == 0.5 and self.param_groups[0]["params"][0][0, 0] < 0:
            raise ValueError("an unlucky start")
        super().step()


optim.register("fragile", Fragile, ranges={"lr": (0.01, 1.0)})
