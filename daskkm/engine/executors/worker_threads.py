"""A worker's one task in a round of a fit, which runs on all of the threads that the plan gave it."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from distributed.utils import thread_state

from daskkm.engine.graphs import ProcessStep, Step
from daskkm.engine.memory import MemoryPlan
from daskkm.engine.shards import Shard


def run_on_shards(plan: MemoryPlan, step: ProcessStep, *shards: Shard) -> Any:
    def each(shard_step: Step) -> list[Any]:
        return run_jobs(plan, [partial(shard_step, shard) for shard in shards])

    return step(each)


def run_jobs(plan: MemoryPlan, jobs: Sequence[Callable[[MemoryPlan], Any]]) -> list[Any]:
    if min(plan.threads, len(jobs)) == 1:
        return [job(plan) for job in jobs]
    state = dict(vars(thread_state))  # by which `get_worker` answers
    with ThreadPoolExecutor(plan.threads, initializer=lambda: vars(thread_state).update(state)) as pool:
        return list(pool.map(lambda job: job(plan), jobs))
