"""Did anything get worse, and whose fault was it? Pure functions of the recorded epochs."""

from app.findings.baseline import Baseline
from app.findings.curves import LogFacts
from app.findings.diagnosis import diagnose
from app.findings.timings import disturbed
from optbench.schema.job_results import Diagnosis, Finding

__all__ = ["Baseline", "Diagnosis", "Finding", "LogFacts", "diagnose", "disturbed"]
