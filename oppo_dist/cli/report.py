"""`oppo-dist report` checks its flags, has the report written, and says where it is."""

import logging

from oppo_dist.config.keys import read_value
from oppo_dist.errors import InputError
from oppo_dist.store.folder import Folder

logger = logging.getLogger(__name__)


def make_report(
    sources: list[str], out: str, baseline: str | None, window: str | None, estimator: str, skip_damaged: bool
) -> None:
    try:
        frames = None if window is None else read_value("frames", window)
    except InputError as error:
        raise InputError(str(error).replace("frames", "--window", 1)) from None
    from oppo_dist.report.build import write_report  # This loads the plotting libraries, which takes a while.
    from oppo_dist.report.estimators import ESTIMATORS
    from oppo_dist.report.output import PAGE

    if (name := estimator.strip().lower().replace("_", "-")) not in ESTIMATORS:
        raise InputError(f"--estimator cannot be {estimator!r}; choose {' or '.join(ESTIMATORS)}")
    folder = Folder(out)
    written = write_report(sources, folder, baseline, frames, name, skip_damaged)
    for warning in written.warnings:
        logger.warning("%s", warning)
    print(f"{written.contents}. Wrote {len(written.files)} files; open {folder}/{PAGE}")
