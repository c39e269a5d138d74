import numpy as np

from oppo_learners.visits import count_visits


def test_each_visit_is_counted_in_turn_across_batches():
    cells, totals = np.random.default_rng(0).integers(7, size=(3, 40)), np.zeros(9, np.int64)
    counts = np.concatenate([count_visits(batch, totals) for batch in cells])
    in_order = cells.ravel().tolist()
    assert counts.tolist() == [in_order[: index + 1].count(cell) for index, cell in enumerate(in_order)]
