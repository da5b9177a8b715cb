"""timm's optimizers and Schedule-Free AdamW as plug-ins.

pip install timm schedulefree
OPTBENCH_PLUGINS=examples.third_party optbench serve
"""

import schedulefree
import timm.optim

import optim

optim.register("timm-adabelief", timm.optim.AdaBelief)
optim.register("timm-adan", timm.optim.Adan)
optim.register("timm-lamb", timm.optim.Lamb)
optim.register("schedule-free", schedulefree.AdamWScheduleFree, ranges={"lr": (1e-4, 1e-1)})
