"""`headroom simulate` still reads a release's traces, and prints its rows and fields."""

import pytest

from tests.released.installs import NEW
from tests.released.shapes import fields, gone

pytestmark = pytest.mark.released


def test_every_row_and_field_keeps_its_name_and_type(release, tmp_path):
    trace = tmp_path / "trace.csv"
    trace.write_text("timestamp,duration,task\n" + "".join(f"{at},3,work\n" for at in range(120)))

    old, new = (each.json("simulate", f"--trace={trace}", "--max-pods=4") for each in (release, NEW))

    assert len(old) > 1
    assert gone(release.promised(fields(old)), fields(new)) == []
    assert gone((each["policy"] for each in old), (each["policy"] for each in new)) == []
