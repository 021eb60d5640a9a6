"""Deploy markers, and the history of versions that they are found in."""

from datetime import datetime

from sqlalchemy.orm import Mapped, mapped_column

from tailwatch_store.control.models.base import LASTING_IDS, Base, Json


class Deploy(Base):
    __tablename__ = "deploys"
    __table_args__ = LASTING_IDS

    id: Mapped[int] = mapped_column(primary_key=True)
    environment: Mapped[str] = mapped_column(default="")
    service: Mapped[str] = mapped_column(index=True)
    version: Mapped[str] = mapped_column(default="")
    previous_version: Mapped[str | None]
    at: Mapped[datetime] = mapped_column(index=True)
    rollback: Mapped[bool] = mapped_column(default=False)
    source: Mapped[str] = mapped_column(default="api")  # Or `telemetry`.
    description: Mapped[str] = mapped_column(default="")
    actor: Mapped[str | None]
    found_as: Mapped[str | None]  # Which change of version it is, once telemetry has shown it.


class VersionHistory(Base):
    __tablename__ = "version_histories"

    environment: Mapped[str] = mapped_column(primary_key=True)
    service: Mapped[str] = mapped_column(primary_key=True)
    model: Mapped[str] = mapped_column(primary_key=True)
    state: Mapped[Json]
