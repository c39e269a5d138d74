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

    _will_be_restored = False
    """Whether `from_checkpoint` is building the algorithm, which then has no need of a new run."""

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
        folder = CheckpointFolder(path, filesystem)
        state = pickle.loads(folder.read(f"{self.STATE_FILE_NAME}.pkl"))
        self.set_state(state | {RUN: folder.read_run()})
        self._after_restore()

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
        algorithm._will_be_restored = True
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
