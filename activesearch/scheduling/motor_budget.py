"""The limit on motor use, and its price below that limit."""

import math

from activesearch.scheduling.token_bucket import TokenBucket

_WINDOW_S = 600.0
"""Unused budget accumulates for this long, and the duty cycle is averaged over it."""
_MIN_PRICE, _PRICE_PER_DUTY_CYCLE = 0.005, 0.5
"""In targets per second. The duty cycle is that of the moves that found nothing."""
_REFUND_PER_OBJECT_S = 10.0


class MotorBudget:
    """The motors may run for `fraction` of the time. It outlives changes of the zones."""

    def __init__(self, fraction: float, time: float) -> None:
        self._fraction, self._bucket = fraction, TokenBucket(fraction, _WINDOW_S * fraction, time)
        self._duty_cycle, self._duty_time = 0.0, time
        self.is_exhausted = False

    def update_state(self, time: float, recovery_s: float) -> None:
        """Set `is_exhausted`. Once it is, `recovery_s` must pass, or the camera would twitch at the limit."""
        self.is_exhausted = self._bucket.get_balance(time) <= self.is_exhausted * recovery_s * self._fraction
        self._duty_cycle *= math.exp((self._duty_time - time) / _WINDOW_S)
        self._duty_time = time

    def record_use(self, motor_s: float, is_priced: bool) -> None:
        """Charge a move to the budget and, if it `is_priced`, raise the price."""
        self._bucket.consume_tokens(motor_s)
        self._duty_cycle += is_priced * motor_s / _WINDOW_S

    def record_new_objects(self, count: int) -> None:
        """Lower the price, since the moves are paying off."""
        self._duty_cycle = max(self._duty_cycle - count * _REFUND_PER_OBJECT_S / _WINDOW_S, 0)

    @property
    def price(self) -> float:
        """The gain that a second of motor time, or of time zoomed in, must bring."""
        return _MIN_PRICE + _PRICE_PER_DUTY_CYCLE * self._duty_cycle
