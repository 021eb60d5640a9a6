"""Incidents, their alerts and their notices."""

from datetime import datetime

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column, relationship

from tailwatch_store.control.models.base import LASTING_IDS, Base, Json
from tailwatch_store.control.models.spikes import Spike


class Incident(Base):
    """A spike that lasted."""

    __tablename__ = "incidents"
    __table_args__ = LASTING_IDS

    id: Mapped[int] = mapped_column(primary_key=True)
    spike_id: Mapped[int] = mapped_column(ForeignKey("spikes.id"), unique=True)
    opened_at: Mapped[datetime]
    paged_at: Mapped[datetime | None]
    accepted_by: Mapped[str | None]
    paged_about: Mapped[list[str]]  # The services that its pages have blamed, in order.

    spike: Mapped[Spike] = relationship(back_populates="incident")
    alerts: Mapped[list["Alert"]] = relationship(order_by="Alert.id")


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
    limit_ms: Mapped[float]
    summary: Mapped[str]
    started_at: Mapped[datetime]
    ended_at: Mapped[datetime | None]


class Delivery(Base):
    """The outbox: a notice is written in the transaction that changes its incident."""

    __tablename__ = "deliveries"
    __table_args__ = LASTING_IDS

    id: Mapped[int] = mapped_column(primary_key=True)
    incident_id: Mapped[int] = mapped_column(ForeignKey("incidents.id"), index=True)
    webhook: Mapped[str]  # A digest of its URL, which stays in the config.
    receiver: Mapped[str]
    notice: Mapped[str]
    body: Mapped[Json]
    status: Mapped[str] = mapped_column(default="pending", index=True)
    attempts: Mapped[int] = mapped_column(default=0)
    error: Mapped[str | None]
    created_at: Mapped[datetime]
