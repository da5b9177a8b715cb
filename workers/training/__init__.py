"""A spec goes in and epochs come out: no database, queue or HTTP."""
