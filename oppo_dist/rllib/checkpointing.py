"""RLlib's methods for saving an algorithm to a folder and loading it again."""

import os
import pickle
import tempfile
from abc import abstractmethod
from typing import Any, Self

from pyarrow import fs
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModule
from ray.rllib.core.rl_module.rl_module import RLModule
from ray.tune import Checkpoint

from oppo_actors.arrays import Arrays
from oppo_dist.errors import InputError
from oppo_dist.rllib.checkpoint_folder import CheckpointFolder
from oppo_dist.rllib.inherited import MODULES, WithoutRLlibParts, absent_components
from oppo_dist.rllib.state import RUN, WEIGHTS

PathLike = str | os.PathLike[str]


class CheckpointedAlgorithm(WithoutRLlibParts):
    """An algorithm that moves its subclass's `get_state` and `set_state` to and from a checkpoint's folder.

    The state's run files become the folder `run/`, its weights become an RLModule, and RLlib pickles the rest.
    """

    _state_at_setup: dict[str, Any] | None = None
    """The state that `from_checkpoint` is about to restore. A new run would need its parent or its search instead."""

    @abstractmethod
    def _module_with(self, weights: Arrays) -> RLModule:
        """Return the agent's network with these weights."""

    def save_to_path(
        self,
        path: PathLike | None = None,
        *,
        state: dict[str, Any] | None = None,
        filesystem: fs.FileSystem | None = None,
        use_msgpack: bool = False,
    ) -> str:
        """Write RLlib's checkpoint files and, beside them, `run/`: a run folder that `oppo_dist.load_run` opens."""
        if use_msgpack:
            raise InputError("the engine cannot honour use_msgpack; the checkpoint's run/ holds no pickle anyway")
        state = dict(state or self.get_state())
        folder = CheckpointFolder(path or tempfile.mkdtemp(prefix="oppo-dist-checkpoint-"), filesystem)
        folder.write_run(state.pop(RUN), marker=self.METADATA_FILE_NAME)
        if weights := state.pop(WEIGHTS, None):
            _save_module(folder, self._module_with(weights))
        saved = super().save_to_path(folder.root, state=state, filesystem=folder.filesystem)
        return str(path) if "://" in str(path) else saved

    def restore_from_path(  # type: ignore[override]
        self, path: PathLike, *, component: str | None = None, filesystem: fs.FileSystem | None = None
    ) -> None:
        if component is not None:
            raise InputError("the state has no separate components: a checkpoint is restored whole")
        self.set_state(self._read_state(CheckpointFolder(path, filesystem)))
        self._after_restore()

    @classmethod
    def _read_state(cls, folder: CheckpointFolder) -> dict[str, Any]:
        return pickle.loads(folder.read(f"{cls.STATE_FILE_NAME}.pkl")) | {RUN: folder.read_run()}

    @abstractmethod
    def _after_restore(self) -> None:
        """Tell the user's callbacks that a checkpoint was loaded."""

    @classmethod
    def from_checkpoint(  # type: ignore[override]
        cls, path: PathLike | Checkpoint, filesystem: fs.FileSystem | None = None, *, config: Any = None
    ) -> Self:
        """Rebuild a saved algorithm. `config` may change the placement, such as env runners, but not the experiment."""
        if isinstance(path, Checkpoint):
            filesystem = path.filesystem
            path = path.path
        folder = CheckpointFolder(path, filesystem)
        # RLlib's own version would go on with a default config if this file could not be loaded.
        saved = pickle.loads(folder.read(cls.CLASS_AND_CTOR_ARGS_FILE_NAME))
        saved_class = saved["class"]
        if not issubclass(saved_class, cls):
            raise InputError(f"{path} is a checkpoint of {saved_class.__name__}, and not of {cls.__name__}")
        saved_arguments, _ = saved["ctor_args_and_kwargs"]
        algorithm = saved_class.__new__(saved_class)
        algorithm._state_at_setup = cls._read_state(folder)
        algorithm.__init__(saved_arguments[0] if config is None else config)
        try:
            algorithm.restore_from_path(folder.root, filesystem=folder.filesystem)
        except BaseException:
            algorithm.stop()
            raise
        return algorithm

    def load_checkpoint(self, checkpoint_dir: Any) -> None:
        self.restore_from_path(checkpoint_dir)

    def get_checkpointable_components(self) -> list:
        return []


def _save_module(folder: CheckpointFolder, module: RLModule) -> None:
    """Save the network as an RLModule, at the path where RLlib's guide to deployment looks for it."""
    modules = MultiRLModule(rl_module_specs={})
    modules.add_module(DEFAULT_MODULE_ID, module)
    modules.save_to_path(f"{folder.root}/{MODULES}", filesystem=folder.filesystem)
    for name, data in absent_components().items():
        folder.write(name, data)
