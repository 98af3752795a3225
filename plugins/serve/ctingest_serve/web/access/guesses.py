"""Slowing down the replies to wrong tokens. A right one never waits, so nobody is locked out."""

import math

import trio
from starlette.types import Receive

from ctingest_serve.errors import TooManyGuesses

_SECONDS_APART, _LONGEST_WAIT = 0.5, 10.0


class Guesses:
    """One queue for all clients, since a proxy gives them all its own address."""

    def __init__(self) -> None:
        self._last_turn = -math.inf

    async def wait_for_turn(self, receive: Receive) -> None:
        """If the queue is full, it waits for as long as the last in it, and then raises."""
        now = trio.current_time()
        turn = max(self._last_turn, now) + _SECONDS_APART
        if has_turn := turn <= now + _LONGEST_WAIT:
            self._last_turn = turn
        # A client that hangs up must not keep a socket open.
        with trio.move_on_at(turn):
            while not (await receive())["type"].endswith(".disconnect"):
                pass
        if not has_turn:
            cause = "the token is not valid, and too many wrong ones are being tried"
            raise TooManyGuesses(cause, remedy="send a valid one, which is accepted at once")
