"""Launches that are written down as text, with their expected results: on a command line, or in a launch file."""

from roc_vm.jobs.compare import Expectation
from roc_vm.jobs.job import Job, Launch
from roc_vm.jobs.types import JobError
from roc_vm.jobs.values import Argument, parse_argument, parse_arguments, parse_expected

__all__ = [
    "Argument",
    "Expectation",
    "Job",
    "JobError",
    "Launch",
    "parse_argument",
    "parse_arguments",
    "parse_expected",
]
