"""Finds what got worse in a run and who is to blame, from its recorded epochs alone."""

from app.findings.baseline import Baseline
from app.findings.curves import LogFacts
from app.findings.diagnosis import diagnose
from app.findings.timings import disturbed
from optbench.schema.findings import Diagnosis, Finding

__all__ = ["Baseline", "Diagnosis", "Finding", "LogFacts", "diagnose", "disturbed"]
