"""`headroom report`: whether each pool kept its wait target, and what that cost."""

import json
from argparse import ArgumentParser

from pydantic import Field

from aggregator.model.history import KEEP_SECONDS
from headroom.api import ApiSettings, fetch
from headroom.flags import read_settings
from headroom.report_tables import render_report
from headroom.terminal import show


class ReportSettings(ApiSettings):
    """The flags of `headroom report`."""

    hours: float = Field(24, gt=0, le=KEEP_SECONDS // 3600, description="how far back to look")
    pod_hour_price: float | None = Field(
        None, ge=0, le=1e9, description="what one pod costs for an hour, as a number in any currency"
    )


def main(parser: ArgumentParser, arguments: list[str]) -> int:
    """Print the report."""
    settings = read_settings(ReportSettings, parser, arguments)
    report = fetch(settings, "report", key="pools", hours=settings.hours)
    if (price := settings.pod_hour_price) is not None:
        for pool in report["pools"]:
            pool["cost"] = round(price * pool["pod_hours"], 4)
            pool["fixed_fleet_cost"] = round(price * pool["fixed_fleet_pod_hours"], 4)
    if settings.json_:
        print(json.dumps(report, indent=2))
    else:
        show(render_report(report))
    return 0
