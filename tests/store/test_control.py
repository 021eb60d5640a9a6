import sqlite3
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from tailwatch.errors import UserError
from tailwatch_store.control.database import Control
from tailwatch_store.control.models import Base
from tailwatch_store.folder import Folder


@pytest.fixture
def control(tmp_path):
    (tmp_path / "100% odd?").mkdir()
    control = Control(Folder(tmp_path / "100% odd?"))
    control.migrate()
    return control


def test_the_migrations_make_the_tables_that_the_code_expects(control):
    control.migrate()
    with control.read() as records:
        context = MigrationContext.configure(records.session.connection())
        assert compare_metadata(context, Base.metadata) == []


def test_a_write_that_fails_leaves_nothing(control):
    with pytest.raises(ZeroDivisionError), control.write() as records:
        records.save_progress({"spans": 5}, {("", "fraud", "duration", "/"): {}})
        raise ZeroDivisionError
    with control.read() as records:
        assert (records.cursors(), records.baselines()) == ({}, {})


def test_a_folder_from_a_newer_release_is_refused(tmp_path):
    folder = Folder(tmp_path)
    Control(folder).migrate()
    with closing(sqlite3.connect(folder.control)) as database, database:
        database.execute("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(UserError, match="Upgrade tailwatch"):
        Control(folder).migrate()


def test_a_damaged_database_is_named(tmp_path):
    folder = Folder(tmp_path)
    folder.control.write_text("not a database" * 100)
    with pytest.raises(UserError, match=r"control\.db.*backup"):
        Control(folder).migrate()
