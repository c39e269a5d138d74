"""`oppo-dist report`: reads the flags, writes the report, and says where it is."""

import logging
from collections.abc import Sequence

from oppo_dist.report import options
from oppo_dist.report.build import write_report
from oppo_dist.report.metrics import read_metric
from oppo_dist.report.output import PAGE
from oppo_dist.store.folder import Folder

logger = logging.getLogger(__name__)


def make_report(
    sources: list[str],
    out: str,
    *,
    baseline: str | None,
    window: str | None,
    estimator: str,
    skip_damaged: bool,
    methods: Sequence[str],
    renames: Sequence[str],
    colours: Sequence[str],
    metrics: Sequence[str],
    sizes: Sequence[str],
    band: str,
    seed_lines: bool,
    table_rows: str | None,
    decimals: int | None,
    x_axis: str | None,
    xlim: str | None,
    ylims: Sequence[str],
    targets: Sequence[str],
    score_ranges: Sequence[str],
    share: Sequence[str],
    csv_methods: Sequence[str],
    csv_envs: Sequence[str],
    csv_seeds: Sequence[str],
    csv_times: Sequence[str],
    csv_scores: Sequence[str],
) -> None:
    """Run the command. The arguments are its flags, as they were typed."""
    chosen = options.ReportOptions(
        baseline=baseline,
        window=None if window is None else options.read_window(window),
        estimator=options.read_estimator(estimator),
        skip_damaged=skip_damaged,
        methods=methods,
        renames=renames,
        colours=colours,
        metrics=[read_metric(text) for text in metrics],
        sizes=options.read_sizes(sizes),
        band=options.read_band(band),
        seed_lines=seed_lines,
        methods_as_rows=None if table_rows is None else options.read_methods_as_rows(table_rows),
        decimals=decimals,
        time_unit=None if x_axis is None else options.read_time_unit(x_axis),
        x_limits=options.NO_LIMITS if xlim is None else options.read_x_limits(xlim),
        y_limits=options.read_y_limits(ylims),
        targets=options.read_targets(targets),
        score_ranges=options.read_score_ranges(score_ranges),
        share=share,
        csv=options.CsvOptions(csv_methods, csv_envs, csv_seeds, csv_times, csv_scores),
    )
    folder = Folder(out)
    report = write_report(sources, folder, chosen)
    for warning in report.warnings:
        logger.warning("%s", warning)
    print(f"{report.facts['Runs']}. Wrote {len(report.files)} files; open {folder}/{PAGE}")
