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
    kind: Mapped[str] = mapped_column(default="change")
    service: Mapped[str]
    incident_id: Mapped[int | None] = mapped_column(ForeignKey("incidents.id"), index=True)
    actor: Mapped[str]
    summary: Mapped[str]
    reason: Mapped[str] = mapped_column(default="")
    request: Mapped[Json] = mapped_column(default=dict)
    changes: Mapped[list[Json]] = mapped_column(default=list)
    replicas: Mapped[list[str]] = mapped_column(default=list)  # They tell which telemetry is its.
    status: Mapped[str] = mapped_column(index=True)
    error: Mapped[str | None]
    applied_at: Mapped[datetime]  # When it was sent.
    revision: Mapped[int | None]
    revision_after: Mapped[int | None]

    restores: Mapped[Json] = mapped_column(default=dict)  # What an undo would still put back.
    expires_at: Mapped[datetime | None]
    revert_at: Mapped[datetime | None] = mapped_column(index=True)  # Until that has been done.
    undoes: Mapped[int | None] = mapped_column(ForeignKey("actions.id"), index=True)
    undone_by: Mapped[int | None]

    measuring: Mapped[bool] = mapped_column(default=False, index=True)
    effective_at: Mapped[datetime | None]  # When the replicas that it started were ready.
    unchanged_at: Mapped[datetime | None]  # When the server was last seen at `revision_after`.
    overtaken: Mapped[bool] = mapped_column(default=False)  # It has since been seen at another.
    before: Mapped[Json] = mapped_column(default=dict)
    after: Mapped[Json] = mapped_column(default=dict)
    verdict: Mapped[Json | None]

    incident: Mapped[Incident | None] = relationship()

    @property
    def outcome(self) -> str | None:
        return self.verdict["outcome"] if self.verdict else None

    @property
    def undoable(self) -> bool:
        return bool(self.restores)

    @property
    def rolling_back(self) -> bool:
        return self.outcome == "worse" and self.undoable and not self.request["keep"]
