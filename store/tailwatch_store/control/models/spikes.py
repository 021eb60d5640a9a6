"""Spikes and their patterns."""

from datetime import datetime
from typing import TYPE_CHECKING

from sqlalchemy import BigInteger, ForeignKey, Index, UniqueConstraint, select
from sqlalchemy.orm import Mapped, column_property, mapped_column, object_session, relationship

from tailwatch.api import PastFix
from tailwatch_store.control.models.base import LASTING_IDS, Base, Json

if TYPE_CHECKING:
    from tailwatch_store.control.models.incidents import Incident


class Pattern(Base):
    __tablename__ = "patterns"
    __table_args__ = LASTING_IDS

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]
    named: Mapped[bool] = mapped_column(default=False)  # By a user.
    note: Mapped[str] = mapped_column(default="")
    environment: Mapped[str]
    service: Mapped[str]
    kind: Mapped[str] = mapped_column(default="unknown")
    spike_count: Mapped[int]
    first_seen: Mapped[datetime]
    last_seen: Mapped[datetime]
    excess_request_s: Mapped[float] = mapped_column(default=0)
    trouble_s: Mapped[float] = mapped_column(default=0)
    period_s: Mapped[float | None]
    next_expected_at: Mapped[datetime | None]  # The first beat after its last spike.
    merged_into: Mapped[int | None] = mapped_column(ForeignKey("patterns.id"))
    split_from: Mapped[int | None] = mapped_column(ForeignKey("patterns.id"))

    @property
    def fixes(self) -> list[PastFix]:
        from tailwatch_store.control.fixes import fixes_of  # It needs tables that need this one.

        session = object_session(self)
        return fixes_of(session, self.id) if session else []


class Cell(Base):
    """Spikes of nearly the same fingerprint. Re-clustering moves cells, and touches no spike."""

    __tablename__ = "pattern_cells"
    __table_args__ = (UniqueConstraint("environment", "service", "kind", "number"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    environment: Mapped[str]
    service: Mapped[str]
    kind: Mapped[str]
    number: Mapped[int] = mapped_column(BigInteger)
    title: Mapped[str]
    spike_count: Mapped[int] = mapped_column(default=0)
    excess_request_s: Mapped[float] = mapped_column(default=0)
    trouble_s: Mapped[float] = mapped_column(default=0)
    first_seen: Mapped[datetime]
    last_seen: Mapped[datetime]
    pattern_id: Mapped[int | None] = mapped_column(ForeignKey("patterns.id"), index=True)
    former_id: Mapped[int | None] = mapped_column(ForeignKey("patterns.id"))  # Before a merge.


class Spike(Base):
    __tablename__ = "spikes"
    __table_args__ = (Index("ix_spikes_cell_id", "cell_id", "started_at"), LASTING_IDS)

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
    excess_request_s: Mapped[float] = mapped_column(default=0)
    trouble_s: Mapped[float] = mapped_column(default=0)
    cell_id: Mapped[int | None] = mapped_column(ForeignKey("pattern_cells.id"))
    pattern_id: Mapped[int | None] = column_property(
        select(Cell.pattern_id).where(Cell.id == cell_id).correlate_except(Cell).scalar_subquery()
    )

    cell: Mapped[Cell | None] = relationship()
    pattern: Mapped[Pattern | None] = relationship(
        secondary=Cell.__table__, secondaryjoin=Cell.pattern_id == Pattern.id, viewonly=True
    )
    incident: Mapped["Incident | None"] = relationship(back_populates="spike", lazy="joined")

    @property
    def incident_id(self) -> int | None:
        return self.incident.id if self.incident else None
