"""The tables of `control.db`. A change here needs a migration in `alembic/versions`."""

from datetime import UTC, datetime
from typing import Any, ClassVar

from sqlalchemy import JSON, BigInteger, DateTime, Dialect, ForeignKey, MetaData, TypeDecorator
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

Json = dict[str, Any]

# Ids appear in links and pages, so a deleted row's id is never given out again.
LASTING_IDS = {"sqlite_autoincrement": True}


class Utc(TypeDecorator[datetime]):
    """SQLite keeps no time zone."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "ix": "ix_%(column_0_label)s",
            "uq": "uq_%(table_name)s_%(column_0_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "pk": "pk_%(table_name)s",
        }
    )
    type_annotation_map: ClassVar = {
        datetime: Utc,
        Json: JSON,
        list[Json]: JSON,
        list[str]: JSON,
    }


class Cursor(Base):
    """How far into a Delta table the rest of this database reaches."""

    __tablename__ = "cursors"

    name: Mapped[str] = mapped_column(primary_key=True)
    seq: Mapped[int] = mapped_column(BigInteger)


class Baseline(Base):
    __tablename__ = "baselines"

    environment: Mapped[str] = mapped_column(primary_key=True)
    service: Mapped[str] = mapped_column(primary_key=True)
    measure: Mapped[str] = mapped_column(primary_key=True)
    subject: Mapped[str] = mapped_column(primary_key=True)
    state: Mapped[Json]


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
    fingerprint: Mapped[Json]
    excursions: Mapped[list[Json]] = mapped_column(deferred=True)  # Only while it is open.
    pattern_id: Mapped[int | None] = mapped_column(ForeignKey("patterns.id"), index=True)

    pattern: Mapped[Pattern | None] = relationship()
    incident: Mapped["Incident | None"] = relationship(back_populates="spike", lazy="joined")

    @property
    def incident_id(self) -> int | None:
        return self.incident.id if self.incident else None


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
    percentile: Mapped[int]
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


class Action(Base):
    __tablename__ = "actions"
    __table_args__ = LASTING_IDS

    id: Mapped[int] = mapped_column(primary_key=True)
    service: Mapped[str]
    incident_id: Mapped[int | None] = mapped_column(ForeignKey("incidents.id"), index=True)
    actor: Mapped[str]
    summary: Mapped[str]
    status: Mapped[str]
    error: Mapped[str | None]
    applied_at: Mapped[datetime]
    policy_before: Mapped[Json]
    policy_after: Mapped[Json]
    before: Mapped[Json] = mapped_column(default=dict)
    after: Mapped[Json] = mapped_column(default=dict)
    measuring: Mapped[bool] = mapped_column(default=False)

    incident: Mapped[Incident | None] = relationship()
