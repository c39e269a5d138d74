"""MuJoCo's tasks, which are members of the Gymnasium family: what they need to be found, made and filmed."""

import importlib
import io
import logging
import os
import re
import subprocess
import sys
from contextlib import redirect_stderr
from functools import cache
from pathlib import Path

import gymnasium

LIBRARY = "mujoco"
_ENTRY_POINTS = "gymnasium.envs.mujoco"
_MAZE_PREFIXES = "pointmaze", "antmaze"
_HEADLESS_BACKENDS = "egl", "osmesa"
"""The values of `MUJOCO_GL` that draw without a display. EGL comes first, since it can use a GPU."""
_TRIAL_DRAWING = """
import mujoco
with mujoco.Renderer(mujoco.MjModel.from_xml_string("<mujoco/>"), 8, 8) as renderer:
    renderer.render()
"""
_logged_warnings: set[str] = set()


def is_mujoco_id(id_: str) -> bool:
    """Return whether it is one of Gymnasium's own tasks in MuJoCo, which are registered even without the extra."""
    spec = gymnasium.registry.get(id_)
    return spec is not None and str(spec.entry_point).startswith(_ENTRY_POINTS)


def register_for(id_: str) -> None:
    """Register Gymnasium-Robotics' ids if `id_` looks like a maze's. Raise `ValueError` if it needs a missing extra."""
    if id_ not in gymnasium.registry and id_.lower().startswith(_MAZE_PREFIXES):
        module = "gymnasium_robotics"
    elif is_mujoco_id(id_):
        module = _ENTRY_POINTS
    else:
        return
    try:
        with redirect_stderr(io.StringIO()):  # Gymnasium-Robotics prints a notice about tasks that are no mazes.
            importlib.import_module(module)
    except (ImportError, gymnasium.error.DependencyNotInstalled) as error:
        cause = error.__cause__ or error  # Gymnasium's own error names another package to install.
        raise ValueError(f"{id_} needs MuJoCo: pip install 'oppo-dist[mujoco]' ({cause})") from error


def libraries_of(env: gymnasium.Env) -> tuple[str, ...]:
    """Return those packages of the extra that compute the environment's steps. Their results change with a version."""
    task = env.unwrapped
    module = sys.modules.get(LIBRARY)
    if module is None or not isinstance(getattr(task, "model", None), module.MjModel):
        return ()
    return (LIBRARY, "gymnasium-robotics") if _is_of_robotics(env) else (LIBRARY,)


def log_warnings() -> None:
    """If MuJoCo is loaded, have each of its warnings logged once.

    It would print one for every copy of an environment, and write a file into the working directory.
    """
    module = sys.modules.get(LIBRARY)
    if module is not None and module.get_mju_user_warning() is None:
        module.set_mju_user_warning(_log_once)


def remove_model_file(env: gymnasium.Env) -> None:
    """Delete the temporary file from which a maze has loaded its model. Each copy would leave one behind."""
    if _is_of_robotics(env) and (path := getattr(env.unwrapped, "tmp_xml_file_path", None)):
        Path(path).unlink(missing_ok=True)


def choose_graphics() -> None:
    """Set `MUJOCO_GL` to a way of drawing that works on this machine, or raise `ValueError` with what to install.

    Left to itself, MuJoCo opens a window, and without a display it fails with an obscure error or aborts.
    """
    if chosen := os.environ.get("MUJOCO_GL"):
        if not _can_draw(chosen):
            raise ValueError(f"MuJoCo cannot draw with MUJOCO_GL={chosen}; unset it, to have the others tried")
        return
    if sys.platform != "linux":
        return
    has_display = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    backends = ("glfw", *_HEADLESS_BACKENDS) if has_display else _HEADLESS_BACKENDS
    backend = next(filter(_can_draw, backends), None)
    if backend is None:
        raise ValueError(
            "MuJoCo needs OpenGL to draw, and this machine has neither EGL nor OSMesa. Install one: on Debian or "
            "Ubuntu, apt-get install libosmesa6"
        )
    os.environ["MUJOCO_GL"] = backend


def _log_once(warning: str) -> None:
    without_numbers = re.sub(r"\d+", "", warning)  # A warning of instability has the time in it.
    if without_numbers not in _logged_warnings:
        _logged_warnings.add(without_numbers)
        logging.getLogger(__name__).warning("MuJoCo: %s", warning.strip())


def _is_of_robotics(env: gymnasium.Env) -> bool:
    return any(cls.__module__.startswith("gymnasium_robotics.") for cls in type(env.unwrapped).__mro__)


@cache
def _can_draw(backend: str) -> bool:
    """Try a backend in a process of its own. A process can load only one, and a failure may abort it."""
    environment = os.environ | {"MUJOCO_GL": backend}
    trial = subprocess.run([sys.executable, "-P", "-c", _TRIAL_DRAWING], env=environment, capture_output=True)
    return trial.returncode == 0
