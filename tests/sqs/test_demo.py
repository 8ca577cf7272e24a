"""The demo on SQS."""

import pytest

from tests.support.demo import Demo


@pytest.mark.sqs
def test_the_demo_scales_out_and_back_in_and_loses_nothing(stage):
    Demo(stage, "--broker=sqs").assert_succeeds()
