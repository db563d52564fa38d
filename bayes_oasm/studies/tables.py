# type: ignore
# ruff: noqa
"""TEMPORARY, until the commands have moved."""
from bayes_oasm.studies.cells import Columns, groups


class Grid(Columns):
    world, player = Columns.of_problem, Columns.of_policy
