"""Someone who has an exported file and follows its metadata. This module uses nothing of the product."""

import importlib
import json
from collections import deque

import cv2
import gymnasium
import numpy as np
import onnxruntime


def named(reference):
    module, name = reference.split(":")
    return getattr(importlib.import_module(module), name)


def make_environment(about):
    creator = named(about["entry_point"])  # The import registers the id.
    if about["id"]:
        env = gymnasium.make(about["id"], max_episode_steps=about["max_episode_steps"], **about["kwargs"])
    else:
        env = creator(**about["registered_kwargs"] | about["kwargs"])
        env = gymnasium.wrappers.TimeLimit(env, about["max_episode_steps"]) if about["max_episode_steps"] else env
    for wrapper in about["wrappers"]:
        env = named(wrapper["name"])(env, **wrapper["kwargs"])
    return env


def applied(operations, x, space):
    for operation in operations:
        match operation:
            case {"op": "select", "path": path}:
                for key in path:
                    x, space = x[key], space[key]
            case {"op": "transpose", "axes": axes}:
                x = np.transpose(x, axes)
            case {"op": "reshape", "shape": shape}:
                x = np.reshape(x, shape)
            case {"op": "slice", "start": start, "stop": stop}:
                x = x[..., start:stop]
            case {"op": "subtract", "value": value}:
                x = x - value
            case {"op": "arg_max", "sizes": sizes}:
                x = np.stack([code.argmax(-1) for code in np.split(x, np.cumsum(sizes)[:-1], -1)], -1)
            case {"op": "cast", "dtype": dtype}:
                x = np.asarray(x).astype(dtype)
            case {"op": "grey"}:
                x = cv2.cvtColor(x, cv2.COLOR_RGB2GRAY)
            case {"op": "resize", "height": height, "width": width}:
                x = cv2.resize(x, (width, height), interpolation=cv2.INTER_AREA)
            case {"op": "one_hot", "sizes": sizes, "starts": starts}:
                codes = zip(np.ravel(x), sizes, starts, strict=True)
                x = np.concatenate([np.eye(size)[number - start] for number, size, start in codes])
            case {"op": "gymnasium_flatten"}:
                x = gymnasium.spaces.flatten(space, x)
            case {"op": "concatenate", "parts": parts}:
                x = np.concatenate([applied(part, x, space) for part in parts])
            case _:
                raise AssertionError(f"the manual has no such operation: {operation}")
    return x


class Preprocessed:
    """The environment that the metadata names, with its preprocessing."""

    def __init__(self, environment, preprocessing):
        self.env, self._operations = make_environment(environment), list(preprocessing)
        self._repeat, self._pool = (self._take(op).get("frames", 1) for op in ("repeat_action", "max_pool"))
        self._stacking = self._take("stack")

    def reset(self, seed=None):
        frame = self._frame([self.env.reset(seed=seed)[0]])
        count, padding = self._stacking.get("frames", 1), self._stacking.get("padding")
        self._frames = deque([np.zeros_like(frame) if padding == "zeros" else frame] * count, count)
        return self._stacked(frame)

    def step(self, action):
        screens, total = [], 0.0
        for _ in range(self._repeat):
            screen, reward, terminated, truncated, _ = self.env.step(action)
            screens, total = [*screens, screen], total + reward
            if terminated or truncated:
                break
        return self._stacked(self._frame(screens[-self._pool :])), total, terminated or truncated

    def _take(self, op):
        found = [each for each in self._operations if each["op"] == op]
        self._operations = [each for each in self._operations if each["op"] != op]
        return found[0] if found else {}

    def _frame(self, screens):
        screen = np.max(screens, axis=0) if screens[1:] else screens[0]
        return applied(self._operations, screen, self.env.observation_space)

    def _stacked(self, frame):
        self._frames.append(frame)
        return np.stack(self._frames).reshape(self._stacking["shape"]) if self._stacking else frame


class Caller:
    def __init__(self, file):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(file.read_bytes(), options)  # From bytes: no other file can help.
        self.about = json.loads(self.session.get_modelmeta().custom_metadata_map["oppo_dist"])
        self.shapes = {each["name"]: each["shape"] for each in self.about["inputs"]}
        self.reset()

    def environment(self):
        return Preprocessed(self.about["environment"], self.about["preprocessing"])

    def reset(self):
        self.state = {"state": np.zeros((1, self.shapes["state"][1]), np.float32)} if "state" in self.shapes else {}

    def outputs(self, observation, rng):
        inputs = {"observations": observation[None], **self.state}
        if "noise" in self.shapes:
            inputs["noise"] = rng.standard_normal(self.shapes["noise"], np.float32)
        names = [each["name"] for each in self.about["outputs"]]
        outputs = dict(zip(names, self.session.run(names, inputs), strict=True))
        self.state = {"state": outputs["next_state"]} if self.state else {}
        return {name: output[0] for name, output in outputs.items()}

    def action(self, outputs, rng):
        rule, actions = self.about["action_rule"], self.about["actions"]
        if rule["rule"] == "sample":
            return actions[rng.choice(len(actions), p=outputs[rule["output"]])]
        return actions[
            rng.integers(len(actions)) if rng.random() < rule["epsilon"] else outputs[rule["output"]].argmax()
        ]
