"""How far the analyzer has read, and what it has learned."""

from sqlalchemy import BigInteger
from sqlalchemy.orm import Mapped, mapped_column

from tailwatch_store.control.models.base import Base, Json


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
