"""Incidents, their alerts and notices, and silences."""

from datetime import datetime

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column, relationship

from tailwatch_store.control.models.base import LASTING_IDS, Base, Json
from tailwatch_store.control.models.spikes import Pattern, Spike


class Incident(Base):
    """A spike that lasted, or conditions that a check has found."""

    __tablename__ = "incidents"
    __table_args__ = LASTING_IDS

    id: Mapped[int] = mapped_column(primary_key=True)
    type: Mapped[str]
    severity: Mapped[str]
    environment: Mapped[str]
    service: Mapped[str]  # The one that is blamed.
    services: Mapped[list[str]]
    summary: Mapped[str]
    advice: Mapped[str]
    explanation: Mapped[Json]
    started_at: Mapped[datetime]
    ended_at: Mapped[datetime | None] = mapped_column(index=True)
    last_data_at: Mapped[datetime]
    opened_at: Mapped[datetime]

    spike_id: Mapped[int | None] = mapped_column(ForeignKey("spikes.id"), unique=True)
    found_by: Mapped[str | None]  # The name of the check...
    conditions: Mapped[list[Json]] = mapped_column(default=list)  # ...and what it last found.

    live: Mapped[bool] = mapped_column(default=False)  # History that is sent late pages nobody.
    paged_at: Mapped[datetime | None]
    told: Mapped[Json] = mapped_column(default=dict)  # What each webhook knows of it.
    silence: Mapped[Json | None]
    acknowledged_by: Mapped[str | None]
    acknowledged_at: Mapped[datetime | None]
    accepted_by: Mapped[str | None]

    spike: Mapped[Spike | None] = relationship(back_populates="incident")
    alerts: Mapped[list["Alert"]] = relationship(order_by="Alert.id")

    @property
    def status(self) -> str:
        return "resolved" if self.ended_at else "firing"

    @property
    def pattern(self) -> Pattern | None:
        return self.spike.pattern if self.spike else None


class Alert(Base):
    __tablename__ = "alerts"
    __table_args__ = LASTING_IDS

    id: Mapped[int] = mapped_column(primary_key=True)
    incident_id: Mapped[int] = mapped_column(ForeignKey("incidents.id"), index=True)
    service: Mapped[str]
    signal: Mapped[str]
    subject: Mapped[str]
    rule: Mapped[str]
    percentile: Mapped[float]
    limit_ms: Mapped[float | None]
    summary: Mapped[str]
    started_at: Mapped[datetime]
    ended_at: Mapped[datetime | None]


class Delivery(Base):
    """The outbox: a notice is written in the transaction that changes its incident."""

    __tablename__ = "deliveries"
    __table_args__ = LASTING_IDS

    id: Mapped[int] = mapped_column(primary_key=True)
    incident_id: Mapped[int | None] = mapped_column(ForeignKey("incidents.id"), index=True)
    page: Mapped[str]  # What the receiver knows it by. An incident has one for each severity.
    webhook: Mapped[str]  # A digest of its URL, which stays in the config.
    receiver: Mapped[str]
    notice: Mapped[str]
    body: Mapped[Json]
    status: Mapped[str] = mapped_column(default="pending", index=True)
    attempts: Mapped[int] = mapped_column(default=0)
    error: Mapped[str | None]
    created_at: Mapped[datetime]
    tried_at: Mapped[datetime | None]
    due_at: Mapped[datetime | None]  # It is not sent before then.


class Silence(Base):
    __tablename__ = "silences"
    __table_args__ = LASTING_IDS

    id: Mapped[int] = mapped_column(primary_key=True)
    service: Mapped[str | None]
    environment: Mapped[str | None]
    type: Mapped[str | None]
    pattern_id: Mapped[int | None]  # No foreign key: a pattern can be merged away.
    starts_at: Mapped[datetime]
    ends_at: Mapped[datetime] = mapped_column(index=True)
    author: Mapped[str]
    reason: Mapped[str]
    ended_by: Mapped[str | None]
