"""Look-ups in the audit log of actions."""

from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import or_, select

from tailwatch_store.control.models import Action
from tailwatch_store.control.records import Records


def unfinished(records: Records, now: datetime) -> Sequence[Action]:
    """Those that are in doubt, are being measured or are due to be undone, oldest first."""
    open_ = or_(Action.status == "applying", Action.measuring, Action.revert_at <= now)
    return records.session.scalars(select(Action).where(open_).order_by(Action.id)).all()


def later_in_force(records: Records, action: Action) -> Sequence[Action]:
    """The changes to its service that came after it and have not been undone, oldest first."""
    rows = select(Action).filter_by(
        service=action.service, kind="change", status="applied", undone_by=None
    )
    return records.session.scalars(rows.where(Action.id > action.id).order_by(Action.id)).all()


def previous(records: Records, action: Action) -> Action | None:
    rows = select(Action).filter_by(service=action.service, status="applied")
    return records.session.scalar(
        rows.where(Action.id < action.id).order_by(Action.id.desc()).limit(1)
    )
