"""The generated pages of the manual say what the code does."""

import pytest

from oppo_dist.config.explanations import meanings
from tools.reference import settings
from tools.reference.defaults import EXAMPLES, Case, defaults_by_bonuses, described
from tools.reference.pages import generated_pages


def test_no_generated_page_is_stale():
    for path, text in generated_pages().items():
        assert path.read_text(encoding="utf-8") == text, "run `make docs`"


def test_a_learner_keeps_its_settings_whatever_the_bonus():
    assert [key for key in meanings() if not key.startswith("bonus.") and len(defaults_by_bonuses(key)) > 1] == []


def test_a_key_without_a_docstring_is_noticed(monkeypatch):
    monkeypatch.setattr(settings, "meanings", lambda: meanings() | {"seed": ""})
    with pytest.raises(ValueError, match="seed needs a docstring"):
        settings.page_parts()


def test_a_description_gives_the_usual_default_and_then_each_exception():
    defaults = {Case(algo, env): "1" for algo in ("oppo", "ppo", "rainbow") for env in EXAMPLES}
    assert described(defaults) == "`1`"
    defaults |= {Case(algo, env): "2" for algo in ("oppo", "ppo") for env in ("MiniGrid", "other grids")}
    defaults[Case("rainbow", "Atari")] = "3"
    assert described(defaults) == "`1` (grids `2`); Rainbow: `1` (Atari `3`)"
