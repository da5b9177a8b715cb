"""Holds the class that runs Muon on a whole model, at the path that stored pickles name."""

from optim.fusing import fuse
from optim.rules import muon

MuonWithAdamW = fuse(muon.MuonWithAdamW)
