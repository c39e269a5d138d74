"""The rules of cells, against derived values and naive twins."""

from fractions import Fraction
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from oppo_actors.envs.actions import DiscreteActions
from oppo_actors.envs.env_info import EnvInfo
from oppo_actors.errors import BrokenRule
from oppo_actors.search.cells.base import Cells, objective
from oppo_actors.search.cells.downscale import Downscaling, DynamicDownscaledCells
from oppo_actors.search.cells.function import FunctionCells
from oppo_actors.search.cells.ram import MontezumaCells, PitfallCells, RamCell
from oppo_actors.search.cells.shrinking import shrunk, shrunk_hashes
from oppo_actors.search.cells.state import DynamicObservationCells, GridCells
from oppo_actors.search.entries import ENTRY
from oppo_actors.sources import Source
from oppo_dist import Config


def index_of(cells, seen):
    index = np.zeros(len(cells), ENTRY)
    index["cell"], index["seen"] = cells, seen
    return index


def test_cells_seen_0_3_and_8_times_are_drawn_as_6_to_3_to_2():
    weights = Cells.weights(PitfallCells(), index_of([1, 2, 3], seen=[0, 3, 8]))
    np.testing.assert_allclose(weights / weights.sum(), [6 / 11, 3 / 11, 2 / 11])


def test_a_depth_of_8_has_nine_levels():
    picture = np.array([[31, 32, 254, 255]], np.uint8)
    assert shrunk(picture, 4, 1, 8).tolist() == [[0, 1, 7, 8]]


@pytest.mark.parametrize(("split", "expected"), [((8, 8), 1), ((12, 4), 0.8113), ((4, 4, 4, 4), 0.7071), ((16,), 0)])
def test_the_objective_favours_an_even_split_into_an_eighth_as_many_cells(split, expected):
    assert objective(np.repeat(np.arange(len(split)), split)) == pytest.approx(expected, abs=5e-5)


def naive_downscaled(picture, to):
    """Enlarge the picture until each shrunk pixel covers whole pixels, and take their exact mean."""
    height, width = picture.shape
    blocks = picture.repeat(to.height, 0).repeat(to.width, 1).reshape(to.height, height, to.width, width)
    means = [[Fraction(int(total), picture.size) for total in row] for row in blocks.sum((1, 3), dtype=int)]
    return [[to.depth * int(mean + Fraction(1, 2)) // 255 for mean in row] for row in means]


@pytest.mark.parametrize("shape", [(210, 160), (9, 7), (300, 260)])
def test_pictures_are_downscaled_exactly(shape):
    rng = np.random.default_rng(0)
    pictures = np.stack([rng.integers(256, size=shape), np.full(shape, 255), 255 * np.tri(*shape)]).astype(np.uint8)
    for to in Downscaling(11, 8, 8), Downscaling(1, 1, 255), Downscaling(5, 13, 255), Downscaling(7, 3, 2):
        expected = [naive_downscaled(picture, to) for picture in pictures]
        assert [shrunk(picture, *to).tolist() for picture in pictures] == expected
        assert len(set(shrunk_hashes(pictures[[0, 1, 2, 0]], *to))) == len(set(map(str, expected)))


def test_shrinking_is_opencvs_by_area():
    picture = np.random.default_rng(0).integers(256, size=(21, 16), dtype=np.uint8).repeat(10, 0).repeat(10, 1)
    by_opencv = cv2.resize(picture, (11, 8), interpolation=cv2.INTER_AREA)
    np.testing.assert_array_equal(shrunk(picture, 11, 8, 255), by_opencv)


def test_a_fit_finds_the_downscaling_that_ignores_the_noise():
    rng = np.random.default_rng(0)
    pictures = rng.integers(4, size=(32, 12, 12), dtype=np.uint8)
    for number, picture in enumerate(pictures):  # Four kinds of picture, which is an eighth of them.
        picture[:, 3 * (number % 4) :][:, :3] += 200
    cells = DynamicDownscaledCells(SimpleNamespace(needs_frames=False, shape=(12, 12)), Downscaling(1, 1, 2))
    cells.parameters = cells.fitted(pictures, rng)
    numbers = [cells.of_view(picture) for picture in pictures]
    assert numbers == numbers[:4] * 8 and len(set(numbers)) == 4


def test_fitted_bins_suit_each_entrys_scale():
    rng = np.random.default_rng(0)
    states = np.stack([1000 * rng.random(400), rng.random(400) / 1000, np.full(400, 0.25)], axis=1).astype("float32")
    cells = DynamicObservationCells(EnvInfo("any", (3,), "float32", DiscreteActions(2)), first_width=0.1)
    cells.parameters = cells.fitted(states, rng)
    assert 40 <= len({cells.of_view(state) for state in states}) <= 64  # The aim is 50.
    _, widths = cells.parameters
    assert widths[0] / widths[1] == pytest.approx(1e6, rel=0.1) and widths[2] == 0.1


def test_montezumas_weight_counts_neighbours_keys_and_levels():
    cell = RamCell(level=0, room=1, row=5, column=9)
    neighbour = cell._replace(column=10)
    others = [neighbour, neighbour._replace(key_rooms=(1,)), RamCell(level=1, room=1, row=5, column=9)]
    weights = MontezumaCells().weights(index_of([each.number for each in (cell, *others)], seen=3))
    # The second lacks a key that its place has been reached with, and the last is on the highest level.
    np.testing.assert_allclose(weights, [0.16, (0.5 + 0.1) / 10, (0.5 + 0.2 + 1) / 10, 0.5 + 0.2 + 1])


def test_a_focus_halves_the_draws_between_rare_rooms_and_the_most_keys():
    known = RamCell(level=0, room=1, row=5, column=9)
    cells = [
        known,
        known._replace(key_rooms=(7, 14)),
        known._replace(room=2),
        known._replace(room=3, key_rooms=(7, 14)),
    ]
    weights = MontezumaCells(0, 0, focus=True).weights(index_of([each.number for each in cells], seen=[3, 0, 0, 3]))
    by_room = np.array([1 / 4 * 1 / 3, 1 / 4 * 2 / 3, 1, 1 / 4]) / 1.5  # The first room's cells weigh 1/2 and 1.
    by_keys = np.array([0, 1, 0, 1 / 4]) / 1.25
    np.testing.assert_allclose(weights, by_room + by_keys)


def test_montezumas_cell_remembers_where_each_key_came_from():
    def cell_after(previous, room, inventory, dying=0):
        ram = np.zeros(128, np.uint8)
        ram[[55, 57, 65]] = dying, 2, inventory
        info = {"ram": ram, "room": np.uint8(room), "position": np.array([77, 235], np.uint8)}
        return MontezumaCells().of(SimpleNamespace(last_info=lambda row: info), None, previous)

    one_key = cell_after(cell_after(None, 14, 0), 14, 0x02)
    with_torch = cell_after(one_key, 5, 0x82)
    two_keys = cell_after(with_torch, 8, 0x86)
    assert RamCell.from_number(with_torch) == RamCell(level=2, room=5, row=14, column=9, key_rooms=(14,))
    assert RamCell.from_number(two_keys).key_rooms == (8, 14)
    assert RamCell.from_number(cell_after(two_keys, 17, 0x82)).key_rooms == (14,)
    assert cell_after(two_keys, 8, 0x86, dying=6) is None


def test_a_minigrid_state_has_the_direction_the_load_and_the_locks():
    envs = Config(env="MiniGrid-DoorKey-5x5-v0").resolved.envs.make_batch([0])
    envs.begin([0], np.random.default_rng(0))
    task = envs._envs[0]._env.unwrapped
    door, key = (next(each for each in task.grid.grid if each and each.type == kind) for kind in ("door", "key"))
    cells = {GridCells().of(envs, None, None)}
    for change in (task, "agent_dir", (task.agent_dir + 1) % 4), (task, "carrying", key), (door, "is_locked", False):
        setattr(*change)
        cells.add(GridCells().of(envs, None, None))
    assert len(cells) == 4


def cell_of(value):
    cells = FunctionCells("cells.py:cell", Source("def cell(info):\n    return info['value']\n", "cells.py"), {})
    return cells.of_inputs(np.zeros(1), {"value": value})


@pytest.mark.parametrize(
    "equal_values",
    [
        (1, 1.0, True, np.uint8(1), np.float32(1), np.array(1)),
        ((0, "a"), [-0.0, np.str_("a")]),
        (np.array([0, 2], np.uint8), np.array([-0.0, 2.0])),
        ({"a": 1, "b": 2}, {"b": 2.0, "a": 1}),
        ({"x", "y", "z"}, frozenset("zyx")),
    ],
)
def test_equal_values_of_a_users_function_are_one_cell(equal_values):
    assert len({cell_of(value) for value in equal_values}) == 1


def test_different_values_of_a_users_function_are_different_cells():
    large = np.zeros(5000)
    one_changed = np.where(np.arange(5000) == 2500, 1, large)  # NumPy prints the two alike.
    values = [
        1,
        1.5,
        "1",
        b"1",
        (1,),
        (1, 23),
        (12, 3),
        ((1,), 23),
        (None,),
        large,
        one_changed,
        large.reshape(50, 100),
    ]
    assert len({cell_of(value) for value in values}) == len(values)
    with pytest.raises(BrokenRule, match="holds a object"):
        cell_of((1, object()))
