"""The Unix time that retention uses. A single wrong reading of the system clock does not advance it."""

import logging
from typing import Self

from pydantic import BaseModel, ConfigDict

log = logging.getLogger(__name__)

CONFIRMATION_S = 86_400.0
_DRIFT_TOLERANCE_S = 60.0


class _State(BaseModel):
    """Stored across restarts. `trusted_time` and `pending_time` advance only while the daemon runs."""

    model_config = ConfigDict(allow_inf_nan=False)

    trusted_time: float
    pending_time: float | None = None
    """A reading ahead of `trusted_time` that is not confirmed yet."""
    confirmation_time: float = 0.0
    """A reading at or after this confirms `pending_time`."""
    behind_duration_s: float = 0.0
    """The run time for which the readings have been behind `trusted_time`."""


class RetentionClock:
    """Follows the monotonic clock, and accepts a forward step once the system clock is one day past it.

    Downtime looks the same as a forward step, and is accepted by the same rule. The day of confirmation may
    itself be downtime, so retention also works on a host that never runs for a whole day.
    """

    def __init__(self, trusted_time: float, monotonic_time: float) -> None:
        self._state = _State(trusted_time=trusted_time)
        self._monotonic_time = monotonic_time
        self.is_step_refuted = False
        """Whether the latest reading showed that an unconfirmed forward step was wrong."""

    @classmethod
    def parse_state(cls, text: str, monotonic_time: float) -> Self:
        """Restore a clock from the result of `dump_state`. Raise `ValueError` if `text` is invalid."""
        clock = cls(0, monotonic_time)
        clock._state = _State.model_validate_json(text)
        return clock

    def dump_state(self) -> str:
        return self._state.model_dump_json()

    @property
    def trusted_time(self) -> float:
        return self._state.trusted_time

    def update_time(self, monotonic_time: float, wall_time: float) -> float:
        """Take one reading of both clocks, and return the time for retention: at most `wall_time`."""
        state, elapsed_s = self._state, monotonic_time - self._monotonic_time
        self._monotonic_time = monotonic_time
        self.is_step_refuted = False
        state.trusted_time += elapsed_s
        if state.pending_time is not None:
            state.pending_time += elapsed_s
            if wall_time < state.pending_time - _DRIFT_TOLERANCE_S:
                # A reading behind `trusted_time`, as at boot without a hardware clock, refutes nothing.
                if wall_time >= state.trusted_time - _DRIFT_TOLERANCE_S:
                    state.pending_time, self.is_step_refuted = None, True
            elif wall_time >= state.confirmation_time:
                state.trusted_time, state.pending_time = state.pending_time, None
        step_s = wall_time - state.trusted_time
        state.behind_duration_s = state.behind_duration_s + elapsed_s if step_s < -_DRIFT_TOLERANCE_S else 0
        if abs(step_s) <= _DRIFT_TOLERANCE_S or state.behind_duration_s >= CONFIRMATION_S:
            state.trusted_time, state.pending_time = wall_time, None
        elif step_s > 0 and state.pending_time is None:
            state.pending_time, state.confirmation_time = wall_time, wall_time + CONFIRMATION_S
            if step_s > 2 * CONFIRMATION_S:
                log.warning(
                    "the system clock is %.0f days past the last confirmed time; "
                    "retention ignores that step for one day",
                    step_s / 86_400,
                )
        return min(wall_time, state.trusted_time)
