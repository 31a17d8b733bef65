"""Why a request's credentials were not accepted, and the log of it."""

import asyncio
import logging
from enum import StrEnum

logger = logging.getLogger(__name__)

# Anyone can send bad tokens, so each cause gets no more than one line of the log in this time.
LOG_SECONDS = 60


class Cause(StrEnum):
    """These strings are stable: they appear in the log and the metrics."""

    MISSING = "missing"
    MALFORMED = "malformed"
    UNKNOWN_API_KEY = "unknown_api_key"
    ISSUER = "issuer"
    TENANT = "tenant"
    SIGNATURE = "signature"
    KEYS_UNAVAILABLE = "keys_unavailable"
    EXPIRED = "expired"
    NOT_YET_VALID = "not_yet_valid"
    AUDIENCE = "audience"
    CLIENT = "client"
    ID_TOKEN = "id_token"
    REQUIRED_SCOPE = "required_scope"
    REQUIRED_CLAIM = "required_claim"


class Denial(Exception):
    """Credentials that do not let a request in. The message may name a claim, and quotes nothing of the token."""

    def __init__(self, cause: Cause, message: str) -> None:
        super().__init__(message)
        self.cause = cause


class DenialLog:
    """Logs the first denial for each cause at once, and then how many more there were in each `LOG_SECONDS`."""

    def __init__(self) -> None:
        self._unlogged: dict[Cause, int] = {}

    def add(self, denial: Denial) -> None:
        if denial.cause is Cause.MISSING:  # every sign-in begins so
            return
        if denial.cause in self._unlogged:
            self._unlogged[denial.cause] += 1
        else:
            logger.warning("refused a token (%s): %s", denial.cause, denial)
            self._keep_quiet(denial.cause)

    def _keep_quiet(self, cause: Cause) -> None:
        self._unlogged[cause] = 0
        asyncio.get_running_loop().call_later(LOG_SECONDS, self._sum_up, cause)

    def _sum_up(self, cause: Cause) -> None:
        if count := self._unlogged.pop(cause):
            logger.warning("refused %d more tokens (%s) in %g seconds", count, cause, LOG_SECONDS)
            self._keep_quiet(cause)
