"""From errors to messages and exit statuses, for every command."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from oppo_dist.errors import InputError, RunFailed

FAILED, REFUSED, INTERRUPTED = 1, 2, 130


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(f"warning: {record.getMessage()}", file=sys.stderr)  # Looked up now: a progress bar redirects it.


@contextmanager
def exit_statuses() -> Iterator[None]:
    logger, handler = logging.getLogger("oppo_dist"), _Warnings(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield
    except BrokenPipeError:  # As under `| head`. Typer ends the command quietly.
        raise
    except (InputError, RunFailed, OSError, FloatingPointError) as error:
        if isinstance(error, RunFailed) and error.__cause__:
            print(error.__cause__, file=sys.stderr)  # The worker's traceback.
        print(f"error: {error}", file=sys.stderr)
        raise typer.Exit(REFUSED if isinstance(error, InputError) else FAILED) from None
    except KeyboardInterrupt:
        raise typer.Exit(INTERRUPTED) from None
    finally:
        logger.removeHandler(handler)
