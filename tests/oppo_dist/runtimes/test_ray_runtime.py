import threading
from contextlib import closing

from oppo_dist.runtimes.base import WorkerNeeds
from oppo_dist.runtimes.on_ray.runtime import RayRuntime


def test_a_call_aside_overlaps_the_others_which_keep_their_order(local_ray):
    class Turnstile:
        def __init__(self):
            self.opened, self.passed = threading.Event(), []

        def enter(self, number):
            assert self.opened.wait(60)
            self.passed.append(number)
            return list(self.passed)

    with closing(RayRuntime()) as runtime:
        worker = runtime.spawn("turnstile", WorkerNeeds(second_thread=True), Turnstile)
        runtime.result(runtime.host(worker))
        calls = [runtime.submit(worker, lambda it, number: it.enter(number), number) for number in range(50)]
        assert runtime.wait(calls, 0.2) == []
        runtime.result(runtime.submit_aside(worker, lambda it: it.opened.set()))
        assert runtime.result(calls[-1]) == list(range(50))
