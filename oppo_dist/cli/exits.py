"""From errors to messages and exit statuses, for every command."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import typer

from oppo_dist.errors import InputError
from oppo_dist.interrupts import signals_as_ctrl_c
from oppo_dist.user_code import cause_of, traceback_of

FAILED, REFUSED, INTERRUPTED = 1, 2, 130


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):  # A reader that has gone must not cost the run its checkpoint.
            print(f"warning: {record.getMessage()}", file=sys.stderr)  # Looked up now: a progress bar redirects it.


@contextmanager
def exit_statuses() -> Iterator[None]:
    logger, handler = logging.getLogger("oppo_dist"), _Warnings(logging.WARNING)
    logger.addHandler(handler)
    try:
        with signals_as_ctrl_c():
            yield
    except (BrokenPipeError, typer.Exit):  # The first as under `| head`. Typer ends the command quietly.
        raise
    except (Exception, SystemExit) as error:
        print(f"{traceback_of(error)}error: {cause_of(error)}", file=sys.stderr)
        raise typer.Exit(REFUSED if isinstance(error, InputError) else FAILED) from None
    except KeyboardInterrupt:
        raise typer.Exit(INTERRUPTED) from None
    finally:
        logger.removeHandler(handler)
