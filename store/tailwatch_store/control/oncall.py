"""Reads of silences and deliveries."""

from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import select

from tailwatch_store.control.models import Delivery, Incident, Silence
from tailwatch_store.control.records import Records


def silences_ending_after(records: Records, moment: datetime) -> Sequence[Silence]:
    return records.session.scalars(select(Silence).where(Silence.ends_at > moment)).all()


def delivered_for_open_incidents(records: Records, webhook: str) -> Sequence[Delivery]:
    """Oldest first."""
    rows = select(Delivery).filter_by(webhook=webhook, status="delivered").join(Incident)
    rows = rows.where(Incident.ended_at.is_(None)).order_by(Delivery.id)
    return records.session.scalars(rows).all()
