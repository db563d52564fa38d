# type: ignore
# ruff: noqa
"""TEMPORARY, until the commands have moved."""
from bayes_oasm.studies.workers import OnDemand


def as_executor(make):
    made = make()
    return made if isinstance(made, OnDemand) else OnDemand(make)


class Request(dict):
    @classmethod
    def checked(cls, study, baseline, per_problem, runs, seed):
        study.fresh(runs, seed)
        return cls(per_problem=per_problem, runs=runs, seed=seed)


def confirm(found, request, out, make, formats):
    return found.confirm(**request, executor=as_executor(make))
