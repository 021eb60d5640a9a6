"""What has been done about an open episode, and when more is due."""

from dataclasses import dataclass

from tailwatch_analyzer.alerting.episodes import Episode

# An open episode is explained again as its data grows: often at first, then less so. Each time
# takes CPU from a machine that may be short of it, and holds up other pages.
REFRESH_S = (6, 15)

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
    explained_to_s: int | None = None  # The last slow second that its explanation knows of.

    def has_grown(self, episode: Episode) -> bool:
        return episode.last_slow_s != self.explained_to_s

    def is_due(self, episode: Episode, now_s: float) -> bool:
        waiting = self.unsaved or self.has_grown(episode)
        return waiting and not self.seen_s <= now_s < self.refresh_at_s

    def refreshed(self, episode: Episode, now_s: float) -> None:
        self.seen_s = min(self.seen_s, now_s)
        pause_s = min(max((now_s - self.seen_s) / 2, REFRESH_S[0]), REFRESH_S[1])
        self.explained_to_s, self.refresh_at_s = episode.last_slow_s, now_s + pause_s

    def should_page(self, episode: Episode, now_s: float) -> bool:
        if episode.ended or not episode.alerts:
            return False
        self.alerted = self.alerted or (now_s, episode.last_data_s)
        age_s = now_s - episode.last_data_s
        waited_s, advanced_s = now_s - self.alerted[0], episode.last_data_s - self.alerted[1]
        if age_s < TOO_OLD_S:
            return age_s < FRESH_S or waited_s >= CATCH_UP_S
        return waited_s >= PACE_S and waited_s / 2 <= advanced_s <= waited_s * 2
