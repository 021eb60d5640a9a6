"""What has been done about an open episode, and when more is due."""

from dataclasses import dataclass

from tailwatch_analyzer.alerting.episodes import Episode

# An open episode is explained again as its data grows: often at first, then less so.
REFRESH_S = (3, 15)

FRESH_S = 30  # Data older than this may be history that is being caught up on...
CATCH_UP_S = 5  # ...and the end of its incident may be in the next export.
TOO_OLD_S = 3600  # Older data pages only if it keeps pace with the clock, which is then wrong.
PACE_S = 30


@dataclass
class Progress:
    seen_s: float
    refresh_at_s: float
    alerted: tuple[float, int] | None = None  # When it was first an alert, by both clocks.
    paged: bool = False
    unsaved: bool = True
    unexplained: bool = True

    def is_due(self, now_s: float) -> bool:
        return self.unexplained and not self.seen_s <= now_s < self.refresh_at_s

    def explained(self, now_s: float) -> None:
        self.seen_s = min(self.seen_s, now_s)
        pause_s = min(max((now_s - self.seen_s) / 5, REFRESH_S[0]), REFRESH_S[1])
        self.unexplained, self.refresh_at_s = False, now_s + pause_s

    def should_page(self, episode: Episode, now_s: float) -> bool:
        if episode.ended or not episode.alerts:
            return False
        self.alerted = self.alerted or (now_s, episode.last_data_s)
        age_s = now_s - episode.last_data_s
        waited_s, advanced_s = now_s - self.alerted[0], episode.last_data_s - self.alerted[1]
        if age_s < TOO_OLD_S:
            return age_s < FRESH_S or waited_s >= CATCH_UP_S
        return waited_s >= PACE_S and waited_s / 2 <= advanced_s <= waited_s * 2
