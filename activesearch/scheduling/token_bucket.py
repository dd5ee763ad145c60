"""Time budgets."""


class TokenBucket:
    """A balance in seconds. It refills at `refill_rate` up to `capacity`, and may fall to `-capacity`."""

    def __init__(self, refill_rate: float, capacity: float, time: float, bonus: float = 0.0) -> None:
        self._refill_rate, self._capacity = refill_rate, capacity
        self._balance, self._time = capacity + bonus, time

    def get_balance(self, time: float) -> float:
        self._balance += min(self._refill_rate * (time - self._time), max(self._capacity - self._balance, 0))
        self._time = time
        return self._balance

    def consume_tokens(self, seconds: float) -> None:
        self._balance = max(self._balance - seconds, -self._capacity)

    def add_tokens(self, seconds: float) -> None:
        """The balance may pass `capacity`."""
        self._balance += seconds
