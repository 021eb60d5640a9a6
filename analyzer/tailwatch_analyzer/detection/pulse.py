"""Whether a service that used to report steadily has gone silent. All times are of arrival."""

from msgspec import Struct

HOUR_S, DAY_S, WEEK_S = 3600, 86400, 7 * 86400

STEADY_AFTER_S, STEADY_AFTER_BEATS = 60, 10
LEAST_SILENCE_S = 120
USUAL_GAPS = 30  # At random arrivals, a gap this many times the usual one never comes by chance.
LONGEST_GAPS = 2  # But traffic comes in bursts.
HALF_LIFE_S = WEEK_S


class Pulse(Struct):
    heard_s: int
    beats: float = 1
    covered_s: float = 0
    longest_gap_s: float = 0
    accepted: bool = False  # The present silence.
    quiet_hours: set[int] = set()  # Of the week, in UTC.

    @property
    def patience_s(self) -> float:
        usual_gap_s = self.covered_s / self.beats
        return max(LEAST_SILENCE_S, USUAL_GAPS * usual_gap_s, LONGEST_GAPS * self.longest_gap_s)

    def beat(self, now_s: int, listening_since_s: int) -> None:
        gap_s = now_s - max(self.heard_s, listening_since_s)
        if self.accepted:
            self._learn_pause(now_s)
        elif gap_s > 0 and (gap_s < self.patience_s or not self._is_steady):
            kept = 0.5 ** (gap_s / HALF_LIFE_S)
            self.beats, self.covered_s = self.beats * kept + 1, self.covered_s * kept + gap_s
            self.longest_gap_s = max(self.longest_gap_s * kept, gap_s)
        self.heard_s, self.accepted = now_s, False

    def is_silent(self, now_s: float, listening_since_s: int) -> bool:
        since_s = max(self.heard_s, listening_since_s)
        if self.accepted or not self._is_steady or now_s - since_s < self.patience_s:
            return False
        lately = range(_hour(now_s - self.patience_s), _hour(now_s) + 1)
        return not any(hour % (WEEK_S // HOUR_S) in self.quiet_hours for hour in lately)

    @property
    def _is_steady(self) -> bool:
        return self.covered_s >= STEADY_AFTER_S and self.beats >= STEADY_AFTER_BEATS

    def _learn_pause(self, now_s: int) -> None:
        """A short pause is expected at any time, a night every day, and a weekend every week."""
        gap_s = now_s - self.heard_s
        if gap_s < HOUR_S:
            self.longest_gap_s = max(self.longest_gap_s, gap_s)
        elif gap_s < WEEK_S / 2:
            days = range(7 if gap_s < DAY_S * 0.75 else 1)
            hours = range(_hour(self.heard_s), _hour(now_s) + 1)
            self.quiet_hours |= {(h + 24 * day) % (7 * 24) for h in hours for day in days}


def _hour(unix_s: float) -> int:
    return int(unix_s // HOUR_S)
