"""The data folder: the only code that knows DuckDB, Delta and SQLAlchemy."""
