# For type checkers: each class takes `params`, then the fields of its rule.

from dataclasses import dataclass

from torch.optim import ASGD as ASGD
from torch.optim import LBFGS as LBFGS
from torch.optim import Optimizer as Optimizer
from torch.optim import Rprop as Rprop
from torch.optim import SparseAdam as SparseAdam
from torch.optim import lr_scheduler as lr_scheduler
from torch.optim import swa_utils as swa_utils
from torch.optim.optimizer import ParamsT

from optim.optimizer import FusedOptimizer
from optim.rules import (
    adadelta,
    adafactor,
    adagrad,
    adam,
    adamax,
    adamw,
    adan,
    ademamix,
    adopt,
    ftml,
    ftrl,
    lamb,
    lion,
    mars,
    muon,
    nadam,
    normuon,
    prodigy,
    radam,
    rmsprop,
    schedulefreeadamw,
    sgd,
    signum,
    soap,
)
from optim.schedule_free import ScheduleFreeOptimizer

@dataclass
class _TakesParams(FusedOptimizer):
    params: ParamsT

@dataclass
class SGD(sgd.SGD, _TakesParams): ...

@dataclass
class Adam(adam.Adam, _TakesParams): ...

@dataclass
class AdamW(adamw.AdamW, _TakesParams): ...

@dataclass
class NAdam(nadam.NAdam, _TakesParams): ...

@dataclass
class RAdam(radam.RAdam, _TakesParams): ...

@dataclass
class Adamax(adamax.Adamax, _TakesParams): ...

@dataclass
class Adagrad(adagrad.Adagrad, _TakesParams): ...

@dataclass
class Adadelta(adadelta.Adadelta, _TakesParams): ...

@dataclass
class RMSprop(rmsprop.RMSprop, _TakesParams): ...

@dataclass
class Muon(muon.Muon, _TakesParams): ...

@dataclass
class LAMB(lamb.LAMB, _TakesParams): ...

@dataclass
class FTML(ftml.FTML, _TakesParams): ...

@dataclass
class FTRL(ftrl.FTRL, _TakesParams): ...

@dataclass
class Signum(signum.Signum, _TakesParams): ...

@dataclass
class Lion(lion.Lion, _TakesParams): ...

@dataclass
class Adan(adan.Adan, _TakesParams): ...

@dataclass
class AdEMAMix(ademamix.AdEMAMix, _TakesParams): ...

@dataclass
class ScheduleFreeAdamW(
    schedulefreeadamw.ScheduleFreeAdamW, _TakesParams, ScheduleFreeOptimizer
): ...

@dataclass
class SOAP(soap.SOAP, _TakesParams): ...

@dataclass
class MARS(mars.MARS, _TakesParams): ...

@dataclass
class ADOPT(adopt.ADOPT, _TakesParams): ...

@dataclass
class Adafactor(adafactor.Adafactor, _TakesParams): ...

@dataclass
class NorMuon(normuon.NorMuon, _TakesParams): ...

@dataclass
class Prodigy(prodigy.Prodigy, _TakesParams): ...
