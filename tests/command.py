"""The `bayes-oasm` command, run in this process."""

import pytest

from bayes_oasm.cli.main import main


def compared(*flags):
    """Return the problem and the policies that `compare` makes of these flags, and run nothing."""
    given = []

    def note_and_stop(problem, policies, *sizes):
        given.extend([problem, policies])
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("bayes_oasm.cli.compare.compare_in_turn", note_and_stop)
        assert main(["compare", *flags]) == 130
    return given
