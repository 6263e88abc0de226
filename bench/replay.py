"""Replays a call's measured tasks on simulated workers, as the thread pool would hand them out."""

import heapq
import math
from collections import deque
from dataclasses import dataclass
from typing import Any


@dataclass
class Job:
    threads: int
    tasks: list[int]
    """Their times, in nanoseconds."""

    def span(self, cost_of_taking: float = 0) -> float:
        """Each thread does its own run of tasks, and then takes the last of its nearest peers'."""
        count, ranks = len(self.tasks), range(self.threads)
        bounds = [-(-count * rank // self.threads) for rank in range(self.threads + 1)]
        shares = [deque(self.tasks[bounds[rank] : bounds[rank + 1]]) for rank in ranks]
        clocks = [(0.0, rank) for rank in ranks]
        for _ in self.tasks:
            clock, rank = clocks[0]
            if shares[rank]:
                clock += shares[rank].popleft()
            else:
                _, nearest = min((other ^ rank, other) for other in ranks if shares[other])
                clock += cost_of_taking + shares[nearest].pop()
            heapq.heapreplace(clocks, (clock, rank))
        return max(clocks)[0]


@dataclass
class Step:
    description: str
    serial: int
    jobs: list[Job]

    @classmethod
    def read(cls, step: dict[str, Any]) -> "Step":
        return cls(step["description"], step["serial"], [Job(**job) for job in step["jobs"]])

    @property
    def work(self) -> int:
        return self.serial + sum(sum(job.tasks) for job in self.jobs)

    def time(self, job_cost: float) -> float:
        """`job_cost` is that of a job on two threads, and is charged for each doubling of them.

        Taking another thread's task moves a cache line there and back, which is half of that.
        """
        return self.serial + sum(
            job.span(job_cost / 2) + job_cost * math.log2(job.threads) for job in self.jobs
        )
