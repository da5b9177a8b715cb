"""SQLAlchemy tables and the statements on them. Callers own the transactions."""
