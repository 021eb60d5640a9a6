"""How many local replicas should serve: the most that the setting, schedule and load ask for."""

import math
from datetime import UTC, datetime
from typing import get_args

from tailwatch.conventions import NS_PER_MS, NS_PER_S
from tailwatch.policy import Period, Scaling, Weekday
from tailwatch.scheduling.board import Board
from tailwatch.scheduling.messages import Phase, ShedReason
from tailwatch.scheduling.queues import NEVER

TICK_NS = 100 * NS_PER_MS
PRESSED_TICKS = 10
# One replica leaves if the rest would be at most this busy. The gap to 1 prevents thrash.
ROOMY_RATIO = 0.7
MINUTE_NS = 60 * NS_PER_S
WEEKDAYS = get_args(Weekday)


def scheduled(settings: Scaling, unix_ns: int) -> int:
    moment = datetime.fromtimestamp(unix_ns // NS_PER_S, settings.timezone or UTC)
    return max((each.replicas for each in settings.schedule if _covers(each, moment)), default=0)


def _covers(period: Period, moment: datetime) -> bool:
    time, day = f"{moment:%H:%M}", moment.weekday()
    if period.start < period.end:
        if not period.start <= time < period.end:
            return False
    elif time < period.end:
        day -= 1  # It began yesterday.
    elif time < period.start:
        return False
    return not period.days or WEEKDAYS[day] in period.days


class Scaler:
    def __init__(self, board: Board, at_start: int) -> None:
        self.busy_ns = 0  # Of all batches, ever.
        self.tick_at_ns = NEVER  # It ticks only while there is a queue or a replica to give back.
        self._board, self._at_start = board, at_start
        self._unix_offset_ns: int | None = None
        self._minute_at_ns = 0
        self._planned = self._for_load = 0
        self._pressed_ticks = self._refused = 0
        self._raised_ns = -NEVER
        self._served_per_ns = 0.0  # By one replica, when last they could not keep up.
        self._since = 0, 0, 0  # The time, requests served and `busy_ns` at a window's start.

    @property
    def wanted(self) -> int:
        return max(self._floor, min(self._for_load, self._board.policy.scaling.max_replicas or 0))

    @property
    def _floor(self) -> int:
        return max(self._board.policy.scaling.replicas or self._at_start, self._planned)

    def set_clock(self, unix_ns: int, now_ns: int) -> None:
        self._unix_offset_ns = unix_ns - now_ns
        self._minute_at_ns = now_ns + MINUTE_NS - unix_ns % MINUTE_NS

    def arm(self, now_ns: int) -> None:
        self.tick_at_ns = now_ns + TICK_NS
        self._board.wake_by(self.tick_at_ns)

    def review(self, now_ns: int) -> None:
        board, settings, before = self._board, self._board.policy.scaling, self.wanted
        self._planned = 0
        if settings.schedule and self._unix_offset_ns is not None:
            self._planned = scheduled(settings, now_ns + self._unix_offset_ns)
            if now_ns < self._minute_at_ns:
                board.wake_by(self._minute_at_ns)
        self._for_load = min(self._for_load, settings.max_replicas or 0)
        if now_ns >= self.tick_at_ns:
            self.tick_at_ns = NEVER
            if settings.max_replicas:
                self._tick(settings, now_ns)
                if board.waiting or self._pressed_ticks or self._for_load:
                    self.arm(now_ns)
        board.wake_by(self.tick_at_ns)
        if self.wanted != before:
            board.unsettled = True

    def _tick(self, settings: Scaling, now_ns: int) -> None:
        board, wanted = self._board, self.wanted
        # Early shedding keeps the queue short, so refusals count as depth.
        shed = board.counts.shed
        refused = shed[ShedReason.OVERLOADED] + shed[ShedReason.QUEUE_FULL]
        serving = len(board.active)
        deep = board.waiting > settings.queue_per_replica * serving
        pressed = serving > 0 and (deep or refused > self._refused)
        self._refused = refused
        if pressed and not self._pressed_ticks:
            self._open_window(now_ns)
        self._pressed_ticks = max(0, min(self._pressed_ticks + (pressed or -1), PRESSED_TICKS))

        since_ns, served, busy_ns = self._since
        window_ns = now_ns - since_ns
        served_per_ns = (board.counts.served - served) / max(window_ns, 1)
        hold_ns = settings.hold_down_s * NS_PER_S
        if self._pressed_ticks == PRESSED_TICKS:
            self._served_per_ns = served_per_ns / serving
            # Those that were last asked for get their chance to help first.
            ready = sum(r.is_local and r.phase is Phase.SERVING for r in board.replicas.values())
            if ready >= wanted or now_ns - self._raised_ns > hold_ns:
                by_depth = math.ceil(board.waiting / settings.queue_per_replica)
                self._for_load = max(wanted + 1, min(by_depth, 2 * wanted))
                self._for_load = min(self._for_load, settings.max_replicas or 0)
                self._raised_ns = now_ns
            self._pressed_ticks = 0
            self._open_window(now_ns)
        elif self._for_load and not self._pressed_ticks and window_ns >= max(hold_ns, NS_PER_S):
            # Small batches keep replicas busy far below their capacity, so either sign will do.
            room = ROOMY_RATIO * max(serving - 1, 0)
            idle_enough = self.busy_ns - busy_ns <= room * window_ns
            if idle_enough or served_per_ns <= room * self._served_per_ns:
                self._for_load -= 1
            if self._for_load <= self._floor:
                self._for_load = 0
            self._open_window(now_ns)

    def _open_window(self, now_ns: int) -> None:
        self._since = now_ns, self._board.counts.served, self.busy_ns
