"""Errors for requests that are well formed and still refused."""

from haltline.model.errors import InvalidError


class NotFoundError(InvalidError):
    """It does not exist, or the caller may not know that it does."""


class ForbiddenError(InvalidError):
    """The caller may not do this."""


class ConflictError(InvalidError):
    """The present state does not allow it."""
