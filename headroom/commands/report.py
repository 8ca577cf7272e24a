"""`headroom report`: whether each pool kept its wait target, and what that cost."""

import json
from argparse import ArgumentParser
from collections.abc import Sequence
from typing import Any

from pydantic import Field

from aggregator.model.history import KEEP_SECONDS
from headroom.api import ApiSettings, fetch, of_each_app
from headroom.flags import read_settings
from headroom.report_tables import render_report
from headroom.terminal import show


class ReportSettings(ApiSettings):
    """The flags of `headroom report`."""

    hours: float = Field(
        24, gt=0, le=KEEP_SECONDS // 3600, description="how many hours back to look, up to 720"
    )
    pod_hour_price: float | None = Field(
        None, ge=0, le=1e9, description="what one pod costs for an hour, as a number in any currency"
    )


def main(parser: ArgumentParser, arguments: list[str]) -> int:
    """Print the report."""
    settings = read_settings(ReportSettings, parser, arguments)
    reports, exit_code = of_each_app(
        settings, lambda each: fetch(each, "report", key="pools", hours=settings.hours)
    )
    report = reports[0] if len(reports) == 1 else _together(reports)
    if (price := settings.pod_hour_price) is not None:
        for row in (*report["pools"], *report["costs"]):
            row["cost"] = round(price * row["pod_hours"], 4)
        for pool in report["pools"]:
            pool["fixed_fleet_cost"] = round(price * pool["fixed_fleet_pod_hours"], 4)
    if settings.json_:
        print(json.dumps(report, indent=2))
    else:
        show(render_report(report))
    return exit_code


def _together(reports: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Several apps' reports as one, in which each pool and each cost names its app."""
    rows = {
        key: [{"app": each["app"]} | row for each in reports for row in each[key]]
        for key in ("pools", "costs")
    }
    return rows | {key: reports[0][key] for key in ("since", "until")}
