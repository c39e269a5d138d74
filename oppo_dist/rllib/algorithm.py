"""`EngineAlgorithm`, which gives the engine RLlib's `Algorithm` interface. It uses none of RLlib's own workers."""

import inspect
import logging
import secrets
import tempfile
import threading
from collections import deque
from collections.abc import Collection, Mapping
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import ray
from ray.rllib.callbacks.utils import make_callback
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.utils import deep_update, force_list
from ray.rllib.utils.metrics.metrics_logger import MetricsLogger
from ray.tune import PlacementGroupFactory

from oppo_actors.arrays import Arrays
from oppo_actors.fields import Flat
from oppo_actors.rollout.evaluation import play_episodes
from oppo_dist.api.policy import hardware_for_playing, loaded_policy
from oppo_dist.errors import InputError
from oppo_dist.interrupts import stop_requests
from oppo_dist.rllib import results
from oppo_dist.rllib.checkpointing import CheckpointedAlgorithm
from oppo_dist.rllib.config import EngineConfig, check_hooks
from oppo_dist.rllib.inherited import WithoutRLlibParts
from oppo_dist.rllib.iteration import play_iteration
from oppo_dist.rllib.module import AgentModule, agent_module
from oppo_dist.rllib.named_files import saved_files
from oppo_dist.rllib.resources import placement_group
from oppo_dist.rllib.startup import start_ray
from oppo_dist.rllib.state import AlgorithmState, as_finished
from oppo_dist.rllib.working_run import WorkingRun


class EngineAlgorithm(CheckpointedAlgorithm):
    """The base of every algorithm here. It steps an ordinary run of the engine, and translates the results."""

    config: EngineConfig  # type: ignore[assignment]
    metrics: MetricsLogger
    _logdir: Any

    def __init__(self, config: Any = None, env: Any = None, **kwargs: Any) -> None:
        own_training_step = inspect.unwrap(type(self).training_step)  # Ray wraps the methods of an actor's class.
        if own_training_step is not inspect.unwrap(WithoutRLlibParts.training_step):
            raise InputError(f"{type(self).__name__}.training_step would never be called: the engine runs the rounds")
        start_ray()
        self._home = Path.cwd()  # Relative paths start here. Tune is about to change to the trial's folder.
        self._in_trial = ray.util.get_current_placement_group() is not None
        self._scratch: tempfile.TemporaryDirectory[str] | None = None
        self._interrupted = threading.Event()
        self._acting_module: AgentModule | None = None  # Built when `compute_actions` first needs it.
        self._acting_module_frames = 0  # The frames for which its weights had been trained.
        super().__init__(self.get_default_config() if config is None else config, env, **kwargs)

    def __repr__(self) -> str:
        """Return the class's name. RLlib's `repr` fails if the constructor did, and Tune then hides the real error."""
        return type(self).__name__

    @classmethod
    def default_resource_request(cls, config: Any) -> PlacementGroupFactory:
        full: Any = cls.get_default_config().update_from_dict(config)
        return placement_group(full, full.engine_config(Path.cwd(), in_trial=True).resolved.placement)

    def _setup_logdir(self) -> None:
        if self._storage:
            super()._setup_logdir()
        else:  # RLlib would leave a new folder under ~/ray_results.
            self._scratch = tempfile.TemporaryDirectory(prefix="oppo-dist-", ignore_cleanup_errors=True)
            self._logdir = self._scratch.name

    def setup(self, config: Any) -> None:
        if "log_level" in self.config.chosen():
            for name in "oppo_dist", "ray.rllib":
                logging.getLogger(name).setLevel(self.config.log_level)
        self.callbacks = [create() for create in force_list(self.config.callbacks_class)]
        for callback in self.callbacks:
            check_hooks(type(callback))
        self._set_up_metrics()
        self._kept_defaults: Flat = {}  # See `AlgorithmState.kept_defaults`.
        self._seed = secrets.randbits(31)  # For a config that gives none.
        # Tune restores a trial only after this, and a new run would need its parent or its search, which may be gone.
        may_be_restored = self._will_be_restored or self._storage
        self._opened_run = None if may_be_restored else self._open_run(state=None)
        self._recent_episodes: deque[dict[str, Any]] = deque(maxlen=self.config.metrics_num_episodes_for_smoothing)
        self._call_hook("on_algorithm_init", metrics_logger=self.metrics)

    @property
    def _run(self) -> WorkingRun:
        if self._opened_run is None:
            self._opened_run = self._open_run(state=None)
        return self._opened_run

    def train(self) -> dict[str, Any]:
        """Train one iteration. Ctrl-C waits for the round's end, so the algorithm can still be saved or trained."""
        # In a Tune trial, Ctrl-C goes to Tune's own process, and so the event is never set.
        interruptions = nullcontext(threading.Event()) if self.is_actor() else stop_requests()
        with interruptions as self._interrupted:
            result = super().train()
        if self._interrupted.is_set():
            raise KeyboardInterrupt
        return result

    def step(self) -> dict[str, Any]:
        rounds = play_iteration(self._run, self.config, self._interrupted)
        for round_ in rounds:
            self._recent_episodes.extend(row for row in round_.new_episodes if not row["restarted"])
        result = results.iteration_result(rounds, self._recent_episodes, self._run.resolved)
        interval = self.config.evaluation_interval
        if interval and (self.iteration + 1) % interval == 0:
            result["evaluation"] = self.evaluate()
        return deep_update(self.metrics.compile(), result, True) | {"done": self._run.finished}

    def evaluate(self, parallel_train_future: None = None) -> dict[str, Any]:  # type: ignore[override]
        """Play the episodes that `oppo-dist eval` plays with its default seed, using the current weights."""
        self._call_hook("on_evaluate_start", metrics_logger=self.metrics)
        config = self._run.resolved
        hardware = hardware_for_playing(config.settings)
        policy = loaded_policy(config.experiment, config.envs.info, self._run.weights(), hardware, config.sources)
        episodes = play_episodes(policy, config.envs, config.experiment.num_envs, self.config.evaluation_duration, 0)
        result = results.evaluation_result([vars(episode) for episode in episodes])
        self._call_hook("on_evaluate_end", metrics_logger=self.metrics, evaluation_metrics=result)
        return result

    def get_module(self, module_id: str = DEFAULT_MODULE_ID) -> AgentModule | None:
        """Return a copy of the agent's network on the CPU, which later training does not change."""
        return self._module_with(self._run.weights()) if module_id == DEFAULT_MODULE_ID else None

    def compute_single_action(  # type: ignore[override]
        self, observation: Any, *, explore: bool | None = None, action_mask: Any = None
    ) -> Any:
        """Sample an action from the evaluation policy or, with `explore=False`, return its likeliest action.

        A policy that was trained with action masks needs the observation's.
        """
        masks = None if action_mask is None else {0: action_mask}
        return self.compute_actions({0: observation}, explore=explore, action_masks=masks)[0]

    def compute_actions(  # type: ignore[override]
        self,
        observations: Mapping[Any, Any],
        *,
        explore: bool | None = None,
        action_masks: Mapping[Any, Any] | None = None,
    ) -> dict[Any, Any]:
        """Return an action for each value of `observations`, under its key, as `compute_single_action` would."""
        if not isinstance(observations, Mapping):
            raise InputError("compute_actions takes a dict of observations; for an array, use get_module()")
        masks = None
        if action_masks is not None:
            if not isinstance(action_masks, Mapping) or action_masks.keys() != observations.keys():
                raise InputError("action_masks should be a dict with the keys of the observations")
            masks = [action_masks[key] for key in observations]
        if self._acting_module is None or self._acting_module_frames != self._run.frames:
            self._acting_module = self._module_with(self._run.weights())
            self._acting_module_frames = self._run.frames
        actions = self._acting_module.choose_actions(
            list(observations.values()), sample=explore is not False, action_masks=masks
        )
        return dict(zip(observations, actions, strict=True))

    def get_weights(self, policies: list[str] | None = None) -> dict[str, Any]:
        names = [DEFAULT_MODULE_ID] if policies is None else policies
        modules = {name: self.get_module(name) for name in names}
        return {name: module.get_state() for name, module in modules.items() if module}

    def set_weights(self, weights: Any) -> None:
        raise InputError("weights cannot be set: a run's weights follow from its experiment. Restore a checkpoint")

    def get_state(
        self, components: str | Collection[str] | None = None, *, not_components: Any = None, **kwargs: Any
    ) -> dict[str, Any]:
        if components or not_components:
            raise InputError("the state has no separate components; get_weights() gives the network alone")
        return AlgorithmState(
            frames=self._run.frames,
            training_iteration=self.iteration,
            kept_defaults=self._kept_defaults,
            metrics_logger=self.metrics.get_state(),
            run_files=as_finished(self._run.files(), self._run.frames),
            weights=self._run.weights(),
        ).to_dict()

    def set_state(self, state: dict[str, Any]) -> None:
        """Continue from a state that `get_state` returned. A state that is refused changes nothing."""
        saved = AlgorithmState.from_dict(state, type(self).__name__)
        run = self._open_run(saved)
        if run.frames != saved.frames:
            problem = f"the checkpoint was saved at {saved.frames:,} frames, but its run/ holds {run.frames:,}"
            run.close()
            raise InputError(problem)
        self._close_run()
        self._opened_run = run
        self._iteration = saved.training_iteration
        self._acting_module = None
        self._kept_defaults = saved.kept_defaults
        self.metrics.set_state(saved.metrics_logger)
        window = self.config.metrics_num_episodes_for_smoothing
        self._recent_episodes = deque(run.restored_episodes[-window:].to_pylist(), maxlen=window)

    def get_ctor_args_and_kwargs(self) -> tuple[tuple, dict[str, Any]]:
        state = self.config.get_state()
        return (state | {"_saved_files": saved_files(state, self._run.config)},), {}

    def cleanup(self) -> None:
        self._close_run()
        if self._scratch:
            self._scratch.cleanup()

    def _module_with(self, weights: Arrays) -> AgentModule:
        return agent_module(self._run.resolved, weights)

    def _after_restore(self) -> None:
        self._call_hook("on_checkpoint_loaded")

    def _open_run(self, state: AlgorithmState | None) -> WorkingRun:
        """Begin a new run, or continue the one in `state`."""
        defaults = state.kept_defaults if state else {}
        configure = partial(self.config.engine_config, self._home, in_trial=self._in_trial, defaults=defaults)
        return WorkingRun(configure, self._seed, self.logdir, state.run_files if state else None)

    def _close_run(self) -> None:
        if self._opened_run is not None:
            self._opened_run.close()

    def _call_hook(self, hook: str, **kwargs: Any) -> None:
        make_callback(hook, self.callbacks, self.config[f"callbacks_{hook}"], kwargs={"algorithm": self} | kwargs)
