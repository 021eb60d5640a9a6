"""The audit log of changes to model servers."""

from datetime import datetime

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column, relationship

from tailwatch_store.control.models.base import LASTING_IDS, Base, Json
from tailwatch_store.control.models.incidents import Incident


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
