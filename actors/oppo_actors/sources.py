"""A user's file, such as an environment or a bonus, which reaches every worker as text and is executed there."""

import sys
import traceback
import types
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any, Self

from oppo_actors import source_loading
from oppo_actors.source_loading import MODULE_PREFIX, UsersFile, execute_in, module_name, with_users_names


@dataclass(frozen=True)
class Source:
    """The text of a user's file. Its `origin`, the path that it came from, is only for messages."""

    text: str
    origin: str = field(compare=False)
    modules: Mapping[str, str] = field(default_factory=dict, hash=False)
    """The texts of the modules beside the file that it imports, by their paths in its folder, such as `helpers.py`."""

    @classmethod
    def from_files(cls, name: str, files: Mapping[str, str]) -> Self:
        """Undo `files`. Any other entries are ignored."""
        start = f"{modules_folder(name)}/"
        modules = {path.removeprefix(start): text for path, text in files.items() if path.startswith(start)}
        return cls(files[name], name, modules)

    def files(self, name: str) -> dict[str, str]:
        """Return the texts to store, by their paths, if the file itself is stored as `name`."""
        return {name: self.text} | {f"{modules_folder(name)}/{path}": text for path, text in self.modules.items()}

    @property
    def checksum(self) -> str:
        return source_loading.checksum(self.text, self.modules)

    @property
    def file_name(self) -> str:
        return PurePath(self.origin).name

    @property
    def was_executed(self) -> bool:
        return self._module_name in sys.modules

    def find(self, name: str, fits: Callable[[Any], bool], what: str) -> Any:
        """Execute the file, and return what it calls `name`. `what` says in words which objects `fits` accepts."""
        namespace = self.execute()
        if not fits(namespace.get(name)):
            own = {key: each for key, each in namespace.items() if getattr(each, "__module__", "") == self._module_name}
            found = ", ".join(key for key, each in own.items() if fits(each)) or "none"
            raise ValueError(f"{self.origin} has no {what} named {name!r}; it has {found}")
        return namespace[name]

    def execute(self) -> dict[str, Any]:
        """Return the file's global names. A process executes each text once, so one file can serve several parts."""
        name = self._module_name
        if name not in sys.modules:
            module = types.ModuleType(name)
            sys.modules[name] = module
            try:
                execute_in(module, UsersFile(self.file_name, self.text, self.modules))
            except BaseException as error:
                del sys.modules[name]
                if not isinstance(error, Exception):
                    raise
                raise ValueError(f"{self.origin} failed to load: {describe_error(error)}{_advice(error)}") from error
        return vars(sys.modules[name])

    @property
    def _module_name(self) -> str:
        return module_name(self.text, self.modules)


Sources = Mapping[str, Source]
"""The user's files of a run, by the names under which the run stores them, such as `env.py`."""
NO_SOURCES: Sources = {}


def modules_folder(name: str) -> str:
    """Return where the modules of a stored file are kept, such as `bonus.modules` for `bonus.py`."""
    return f"{name.removesuffix('.py')}.modules"


def split_reference(reference: str) -> tuple[str, str]:
    """Return the two halves of `FILE.py:Name` or `MODULE:Name`. The first is empty for a plain name."""
    where, _, name = reference.rpartition(":")
    return where, name


def names_file(reference: str) -> bool:
    """Return whether a name has the form `FILE.py:Name`."""
    return split_reference(reference)[0].lower().endswith(".py")


def describe_error(error: BaseException) -> str:
    """Return the error with its type and, if a user's file raised it, the line. An imported module is named.

    A plain `ValueError` from elsewhere refuses an argument or asks for an extra, and its message is enough.
    """
    places = []
    for frame, line in traceback.walk_tb(error.__traceback__):
        if str(frame.f_globals.get("__name__")).startswith(MODULE_PREFIX):
            places.append((frame.f_code.co_filename, line))
    if not places and type(error) is ValueError and str(error):
        return with_users_names(str(error))
    described = with_users_names(f"{type(error).__name__}: {error}").removesuffix(": ")
    if not places:
        return described
    label, line = places[-1]
    if label == places[0][0]:
        return f"{described} (line {line})"
    return f"{described} ({label.rpartition(' (')[0]}, line {line})"


def _advice(error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError):
        return ". The file can use installed packages, and modules beside it that it names in an import statement"
    if isinstance(error, NameError) and error.name == "__file__":
        return ". The file travels as text, with the modules that it imports but no other file of its folder"
    return ""
