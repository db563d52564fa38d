"""Settings of built-in parts and of their subclasses, and which parts count as a user's."""

import inspect
from dataclasses import FrozenInstanceError

import pytest

import bayes_oasm as bo
from bayes_oasm.protocols import is_own_inference
from bayes_oasm.runtime.component import with_settings


class Wide(bo.Laplace):
    prior_scale: float = 3.0
    note: str = "wide"


def test_a_subclass_may_add_a_setting_and_change_a_default():
    assert (Wide().prior_scale, Wide().note) == (3, "wide")
    changed = with_settings(Wide(recursive=True), note="other")
    assert repr(changed) == "Wide(prior_scale=3.0, note='other', model=None, recursive=True)"


def test_a_subclass_with_its_own_constructor_may_set_its_settings_last():
    class Written(bo.Laplace):
        note: str

        def __init__(self, note):
            super().__init__(prior_scale=2)
            self.note = note

    assert vars(with_settings(Written("a"), note="b")) == vars(bo.Laplace(prior_scale=2)) | {
        "note": "b"
    }


def test_a_built_in_inference_shows_and_checks_its_keywords():
    assert str(inspect.signature(bo.Ridge)).startswith("(*, regularization: float = 1.0, norm_b")
    with pytest.raises(TypeError, match="takes its settings by name: prior_scale, model"):
        bo.Laplace(2.0)
    with pytest.raises(TypeError, match="has no setting 'scale'"):
        bo.Laplace(scale=2.0)
    with pytest.raises(FrozenInstanceError):
        bo.Laplace().prior_scale = 2.0


def test_only_the_variants_samplers_are_judged_as_a_users_inference():
    own = [x for x in bo.variants.__all__ if is_own_inference(getattr(bo.variants, x)().inference)]
    assert own == ["ensemble", "langevin"]
    assert not is_own_inference(Wide())
