"""A config may name files, such as a bonus or a map. A checkpoint keeps their text, so it loads without them."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from oppo_actors.fields import Flat
from oppo_dist.api.config import Config
from oppo_dist.config.keys import FILE_TEXTS, flatten
from oppo_dist.config.parsing import anchored

SavedFiles = dict[str, list[str]]
"""This maps a setting's key to a pair: the value as it was given, and the text of the file that it names."""


def saved_files(chosen: Mapping[str, Any], config: Config) -> SavedFiles:
    given = flatten(chosen.get("settings", {})) | flatten({"bonus": chosen.get("bonus")})
    if config.resolved.settings.keys() & FILE_TEXTS:
        given |= flatten({config.resolved.envs.kind: chosen.get("env_config")})
    texts = {"bonus.name": config.resolved.bonus_source}
    texts |= {key: config.resolved.settings.get(key) for key in FILE_TEXTS}
    return {key: [str(given[key]), text] for key, text in texts.items() if text and key in given}


@contextmanager
def located(settings: Flat, saved: SavedFiles, home: Path) -> Iterator[None]:
    """Point the settings at the saved texts, or else at files under `home`."""
    texts = {key: text for key, (given, text) in saved.items() if str(settings.get(key)) == given}
    with tempfile.TemporaryDirectory() as folder:
        settings.update({key: text.splitlines() for key, text in texts.items() if key in FILE_TEXTS})
        if "bonus.name" in texts:
            Path(folder, "bonus.py").write_text(texts["bonus.name"], encoding="utf-8")
            settings["bonus.name"] = f"{folder}/bonus.py:{settings['bonus.name'].rpartition(':')[2]}"
        settings.update(anchored(settings, home))
        yield
