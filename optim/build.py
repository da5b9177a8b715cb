"""The class that runs Muon on a whole model. Its pickles name this module."""

from optim.optimizer import optimizer_class
from optim.rules import muon

MuonWithAdamW = optimizer_class(muon.MuonWithAdamW, __name__)
