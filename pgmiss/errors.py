"""The exceptions that pgmiss raises on purpose, and its warning."""


class PgmissError(Exception):
    """The base of them all. The message names the cause and the remedy."""


class InputError(PgmissError, ValueError):
    """The data or a setting cannot be used as given. Nothing was changed."""


class DatabaseError(PgmissError):
    """The server cannot be reached, or it refused a request."""

    def __init__(self, message: str, sqlstate: str | None = None) -> None:
        super().__init__(message)
        self.sqlstate = sqlstate


class DataWarning(UserWarning):
    """`impute` left cells as they were, since the data does not say what they mean."""
