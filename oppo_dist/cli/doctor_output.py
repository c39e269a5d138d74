"""What the doctor prints, alone or before a run."""

import json
import sys
from contextlib import closing, redirect_stdout
from dataclasses import asdict

from oppo_dist.doctor.examination import examine
from oppo_dist.doctor.request import Request
from oppo_dist.errors import RunFailed


def report_on(request: Request, as_json: bool = False) -> None:
    """Raises `RunFailed` if a check failed."""
    findings, output = [], sys.stdout
    with redirect_stdout(sys.stderr), closing(examine(request)) as examination:  # Ray relays its workers' prints.
        for finding in examination:
            findings.append(finding)
            if not as_json:
                advice = f". {finding.advice}." if finding.advice else ""
                print(f"{finding.status:<10} {finding.check:<19} {finding.detail}{advice}", file=output, flush=True)
    failed = [finding.check for finding in findings if finding.status == "fail"]
    if as_json:
        print(json.dumps({"ok": not failed, "checks": [asdict(finding) for finding in findings]}, indent=2))
    if failed:
        way_out = "; nothing was trained, and --no-doctor skips these checks" if request.before_work else ""
        raise RunFailed(f"{len(failed)} of the doctor's checks failed: {', '.join(failed)}{way_out}")
