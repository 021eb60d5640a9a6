"""Spikes and their patterns."""

from datetime import datetime
from typing import TYPE_CHECKING

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column, relationship

from tailwatch_store.control.models.base import LASTING_IDS, Base, Json

if TYPE_CHECKING:
    from tailwatch_store.control.models.incidents import Incident


class Pattern(Base):
    __tablename__ = "patterns"
    __table_args__ = LASTING_IDS

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]
    environment: Mapped[str]
    service: Mapped[str]
    spike_count: Mapped[int]
    first_seen: Mapped[datetime]
    last_seen: Mapped[datetime]


class Spike(Base):
    __tablename__ = "spikes"
    __table_args__ = LASTING_IDS

    id: Mapped[int] = mapped_column(primary_key=True)
    environment: Mapped[str]
    service: Mapped[str] = mapped_column(index=True)  # The one that is blamed.
    services: Mapped[list[str]]
    started_at: Mapped[datetime] = mapped_column(index=True)
    ended_at: Mapped[datetime | None] = mapped_column(index=True)
    last_data_at: Mapped[datetime]
    summary: Mapped[str]
    kind: Mapped[str | None]  # These four are of the best cause; null if it cannot be told.
    stage: Mapped[str | None]
    instance: Mapped[str | None]
    title: Mapped[str | None]
    explanation: Mapped[Json] = mapped_column(deferred=True)
    fingerprint: Mapped[Json] = mapped_column(default=dict)
    excursions: Mapped[list[Json]] = mapped_column(deferred=True)  # Only while it is open.
    pattern_id: Mapped[int | None] = mapped_column(ForeignKey("patterns.id"), index=True)

    pattern: Mapped[Pattern | None] = relationship()
    incident: Mapped["Incident | None"] = relationship(back_populates="spike", lazy="joined")

    @property
    def incident_id(self) -> int | None:
        return self.incident.id if self.incident else None
