"""What a job and a study are. They are validated here and nowhere else."""

from app.problems import Augment
from app.spec.job import Device, Implementation, JobRequest, JobSpec, Precision, Schedule

__all__ = ["Augment", "Device", "Implementation", "JobRequest", "JobSpec", "Precision", "Schedule"]
