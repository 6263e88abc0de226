"""Says what an export is doing, and how long that and the rest will take."""

import sys
import time

_PAUSE = 10  # seconds between the lines of one stage
_LEAST_TOLD = 10  # seconds
# The plan counts for as much as this many seconds of what has been timed.
_TRUST = 20


def _in_words(seconds: float) -> str:
    if seconds < 55:
        return f"{round(seconds, -1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 2 * 3600 else f"{seconds / 3600:.1f} h"


class Progress:
    def __init__(self, is_quiet: bool) -> None:
        self._is_quiet = is_quiet
        self._plan: dict[str, float] = {}
        self._stage = self._line = ""
        self._share = 0.0
        self._started = self._last_said = time.monotonic()

    def say(self, line: str) -> None:
        if not self._is_quiet:
            print(line, file=sys.stderr)

    def expect(self, seconds: dict[str, float]) -> None:
        """The stages to come, in order. The pace of this machine is learnt as they pass."""
        self._plan, self._started = seconds, time.monotonic()

    def begin(self, stage: str, line: str) -> None:
        self._stage, self._line, self._share = stage, line, 0.0
        self._tell(line, 0)

    def advance(self, share: float) -> None:
        """So much of the stage is done. One that starts over says nothing until it is further."""
        self._share = max(self._share, share)
        if share == self._share and time.monotonic() - self._last_said >= _PAUSE:
            self._tell(f"{self._line}: {share:.0%}", share)

    def _tell(self, line: str, share: float) -> None:
        self._last_said = time.monotonic()
        left = self._seconds_left(share)
        self.say(f"{line}; about {_in_words(left)} left" if left >= _LEAST_TOLD else line)

    def _seconds_left(self, share: float) -> float:
        if self._stage not in self._plan:
            return 0
        seconds, at = list(self._plan.values()), list(self._plan).index(self._stage)
        done = sum(seconds[:at]) + share * seconds[at]
        pace = (time.monotonic() - self._started + _TRUST) / (done + _TRUST)
        return (sum(seconds) - done) * pace
