"""The archive's rules, against the published ones written out naively."""

from collections import Counter

import numpy as np
import pytest

from oppo_actors.envs.actions import DiscreteActions
from oppo_actors.envs.env_info import EnvInfo
from oppo_actors.search.entries import ENDED, ENTRY, Entry
from oppo_actors.search.finds import Finds, NewLeg, StepCounts
from oppo_learners.go_explore import archive as archive_module
from oppo_learners.go_explore.archive import Archive
from oppo_learners.go_explore.best import BestPath
from oppo_learners.go_explore.host import drawn

ENV = EnvInfo("any", (1,), "uint8", DiscreteActions(1000))
RESET = Entry(cell=0, score=0.0, length=0, leg=0, steps=0, checksum=0)


def new_archive():
    archive = Archive(ENV)
    archive.begin(7, RESET, b"reset")
    return archive


def rollout(origin, actions, visits, state=None):
    """One rollout's finds, as they arrive. `visits` gives the cell and the score after some numbers of steps."""
    finds = Finds(np.empty(0), legs=[NewLeg(origin, 1, np.array(actions, np.int32).tobytes())])
    finds.entries = [Entry(cell, score, origin.length + steps, 0, steps, 0) for steps, (cell, score) in visits.items()]
    finds.states = [state or bytes(actions[: entry.steps]) for entry in finds.entries]
    finds.seen = Counter({origin.cell, *(cell for cell, _ in visits.values())})
    return Finds.from_arrays(finds.arrays())


def entries(archive):
    return {row[0]: Entry._make(row) for row in archive.index.tolist()}


@pytest.mark.parametrize(
    ("score", "length", "wins"), [(100, 49, True), (200, 900, True), (100, 50, False), (0, 3, False)]
)
@pytest.mark.parametrize("in_one_round", [False, True])
def test_an_entry_yields_to_a_higher_score_or_a_shorter_path(score, length, wins, in_one_round):
    archive = new_archive()
    first = rollout(RESET, [1] * 50, {50: (5, 100)})
    second = rollout(RESET, [2] * length, {length: (5, score)})
    for of_groups in [[first, second]] if in_one_round else [[first], [second]]:
        archive.merge(of_groups)
    assert archive.path_to(entries(archive)[5]).actions.tolist() == ([2] * length if wins else [1] * 50)


def test_draws_follow_the_weights():
    counts = np.bincount(drawn(np.array([1, 1 / 2, 1 / 3]), (110_000,), np.random.default_rng(0)))
    np.testing.assert_allclose(counts, [60_000, 30_000, 20_000], rtol=0.02)


def random_round(archive, rng):
    """Return eight rollouts, each with the whole actions of the path from which it began."""
    rollouts = []
    for row in rng.choice(archive.open_entries, 8).tolist():
        origin = Entry._make(row)
        actions = rng.integers(200, size=6).tolist()
        cells = rng.choice(np.arange(-1, 40), 3, replace=False).tolist()
        visits = {
            steps: (cell, origin.score + rng.integers(-1, 2)) for steps, cell in zip((1, 4, 6), cells, strict=True)
        }
        rollouts.append((archive.path_to(origin).actions.tolist(), rollout(origin, actions, visits)))
    return rollouts


def test_merging_is_the_published_rules_applied_one_visit_at_a_time():
    rng = np.random.default_rng(0)
    archive = new_archive()
    naive = {0: {"score": 0.0, "path": [], "seen": 0, "state": b"reset"}}
    for _ in range(40):
        rollouts = random_round(archive, rng)
        changed = set()
        for start, finds in rollouts:
            for visit, state in zip(finds.entries, finds.states, strict=True):
                path = start + list(state)
                old = naive.get(visit.cell)
                if (
                    not old
                    or visit.score > old["score"]
                    or (visit.score == old["score"] and len(path) < len(old["path"]))
                ):
                    naive[visit.cell] = {"score": visit.score, "path": path, "seen": 0, "state": state}
                    changed.add(visit.cell)
            for cell in finds.seen:
                naive[cell]["seen"] += 1
        for cell in changed:
            naive[cell]["seen"] = 0

        assert sum(archive.merge([finds for _, finds in rollouts])) == len(changed)
        assert list(entries(archive)) == sorted(naive)
        for cell, entry in entries(archive).items():
            path = archive.path_to(entry).actions.tolist()
            found = {
                "score": entry.score,
                "path": path,
                "seen": entry.seen,
                "state": archive.compressed_state_of(entry),
            }
            assert found == naive[cell] and entry.length == len(path)
    assert ENDED in naive and ENDED not in archive.open_entries["cell"]


def test_a_rollout_keeps_the_path_that_its_cell_had_when_it_was_drawn():
    archive = new_archive()
    archive.merge([rollout(RESET, [1, 1], {2: (5, 0)})])
    as_drawn = entries(archive)[5]
    archive.merge([rollout(RESET, [2, 2, 2], {3: (5, 100)}), rollout(as_drawn, [3], {1: (6, 0)})])
    assert archive.path_to(entries(archive)[6]).actions.tolist() == [1, 1, 3]


def test_a_leg_that_diverged_takes_all_paths_through_it_along():
    archive = new_archive()
    archive.merge([rollout(RESET, [1, 1], {1: (0, 10), 2: (5, 10)}), rollout(RESET, [2], {1: (6, 0)})])
    doomed = entries(archive)[5]
    archive.merge([rollout(doomed, [3], {1: (7, 10)})])
    assert archive.drop_paths_through([doomed.leg]) == 3
    archive.merge([rollout(doomed, [4], {1: (8, 10)})])  # It was drawn before the divergence was known.
    assert {cell: entry.score for cell, entry in entries(archive).items()} == {0: 0, 6: 0}


def test_an_entry_that_coarser_cells_push_out_returns_with_finer_ones(monkeypatch):
    archive = new_archive()
    archive.merge([rollout(RESET, [1, 2, 3], {1: (1, 0), 2: (2, 5), 3: (ENDED, 5)})])
    fine = entries(archive)
    monkeypatch.setattr(archive, "state_of", lambda entry: type("State", (), {"view": entry.length}))
    archive.sort_anew(lambda view: 9)
    assert {cell: entry.length for cell, entry in entries(archive).items()} == {ENDED: 3, 9: 2}
    archive.sort_anew(lambda view: view)
    assert entries(archive) == {cell: entry._replace(seen=0) for cell, entry in fine.items()}


def test_a_checkpoint_writes_only_the_new_states():
    rng = np.random.default_rng(0)
    archive = new_archive()
    archive.merge([rollout(RESET, [1], {1: (cell, 0)}, rng.bytes(4000)) for cell in range(1, 101)])
    _, whole = archive.take_changes(1)
    archive.merge([rollout(RESET, [1], {1: (500, 0)}, rng.bytes(4000))])
    first_needed, changes = archive.take_changes(2)
    assert first_needed == 0 and len(whole[1]) > 400_000 and len(changes[2]) < 8_000


def test_the_saved_changes_give_the_archive_back_and_do_not_pile_up(monkeypatch):
    monkeypatch.setattr(archive_module, "MIN_REWRITE_BYTES", 0)
    rng = np.random.default_rng(0)
    archive = new_archive()
    saved = {}
    for round_ in range(1, 60):
        archive.merge([finds for _, finds in random_round(archive, rng)])
        first_needed, changes = archive.take_changes(round_)
        saved = {number: data for number, data in saved.items() if number >= first_needed} | changes
        resumed = Archive(ENV)
        resumed.refill(saved)
        resumed.restore(archive.index.copy(), archive.state())
        assert resumed.nbytes == archive.nbytes
        for entry in entries(archive).values():
            assert resumed.compressed_state_of(entry) == archive.compressed_state_of(entry)
            assert resumed.path_to(entry).to_bytes() == archive.path_to(entry).to_bytes()
        archive = resumed
    assert first_needed > 30


def index_of(*rows):
    return np.array([RESET._replace(cell=cell, score=score, length=length) for cell, score, length in rows], ENTRY)


def test_a_path_is_the_best_only_once_it_has_been_replayed():
    best = BestPath(waiting_is_free=False)
    candidate = best.next_to_check(index_of((1, 100, 300), (2, 100, 200), (3, 0, 1)), run_steps=1000)
    assert candidate.cell == 2 and best.entry is None
    best.after_round([Finds(np.empty(0), checked=[candidate], steps=StepCounts(checking=200))])
    assert best.entry == candidate
    assert best.next_to_check(index_of((2, 400, 500)), run_steps=1999) is None  # Replays have had their tenth.
    assert best.next_to_check(index_of((2, 400, 500)), run_steps=2000).score == 400
    assert best.next_to_check(index_of((2, 100, 190)), run_steps=2000) is None
    assert best.next_to_check(index_of((2, 100, 189)), run_steps=2000).length == 189


@pytest.mark.parametrize(("waiting_is_free", "expected"), [(False, -150), (True, 0)])
def test_where_steps_cost_points_only_a_finished_episode_counts(waiting_is_free, expected):
    best = BestPath(waiting_is_free)
    best.after_round([Finds(np.empty(0), checked=[RESET], has_penalty=True)])
    candidate = best.next_to_check(index_of((ENDED, -150, 150), (0, 0, 0)), run_steps=1000)
    assert (candidate or best.entry).score == expected
