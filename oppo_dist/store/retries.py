"""Waiting out a bucket's outage."""

import logging
import re
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

OUTAGE_SECONDS = 300.0
FIRST_CONTACT_SECONDS = 15.0
"""A service that has never answered is more likely misspelt than away."""
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.2, 10.0

# Arrow raises a plain OSError for every failure, so only the text tells a refusal from an outage.
_REFUSAL = re.compile(
    "ACCESS_DENIED|INVALID_ACCESS_KEY_ID|SIGNATURE_DOES_NOT_MATCH|NO_SUCH_BUCKET|HTTP status (301|40[013])"
    "|PERMISSION_DENIED|UNAUTHENTICATED|INVALID_ARGUMENT"
)

log = logging.getLogger(__name__)


class RetryPolicy:
    """Requests share one deadline, so that a command gives up once and not again for each request of its clean-up."""

    def __init__(self, service: str, seconds: float) -> None:
        self._service, self._seconds = service, seconds
        self._failing_since: float | None = None

    def retrying(self, request: Callable[[], T]) -> T:
        """Repeat `request` until the service answers. A missing file and a refusal are answers, and are raised."""
        pause = FIRST_PAUSE_SECONDS
        while True:
            try:
                result = request()
            except OSError as error:
                if isinstance(error, FileNotFoundError | PermissionError) or _REFUSAL.search(str(error)):
                    self._failing_since = None
                    raise
                if (since := self._failing_since) is None:
                    since = self._failing_since = time.time()
                    log.warning("%s does not answer; trying again for up to %.0f s", self._service, self._seconds)
                if time.time() - since > self._seconds:
                    raise
            else:
                self._failing_since = None
                return result
            time.sleep(pause)
            pause = min(2 * pause, LONGEST_PAUSE_SECONDS)
