"""The ScaledObject that `headroom inject` writes."""

import pytest

from tests.support.manifests import (
    SCALED,
    USUAL,
    injected,
    objects,
    refusal,
    run,
    workload,
)


@pytest.mark.parametrize(
    ("arguments", "flags", "queue"),
    [
        ("-Q mail,on", (), "mail,on"),
        ("-Q mail", ("--queues=a",), "a"),
        ("", (), None),
        ("-X slow", (), None),
        ("--queues=$QUEUES", (), None),
        ("-Q $(QUEUES)", (), None),
    ],
)
def test_the_scaled_object_never_guesses_a_queue(arguments, flags, queue):
    worker = workload(
        kind="StatefulSet", command=["sh", "-c", f"celery -A app worker {arguments} && echo -Q x"]
    )
    statefulset, scaled = objects(injected([worker], SCALED, *flags))
    metadata = scaled["spec"]["triggers"][0]["metadata"]
    assert (metadata.get("queue"), metadata["pool"]) == (queue, "worker")
    assert scaled["spec"]["scaleTargetRef"]["kind"] == "StatefulSet"
    assert scaled["spec"]["advanced"]["restoreToOriginalReplicaCount"] is False
    assert "replicas" not in statefulset["spec"]


@pytest.mark.parametrize("kind", ["HorizontalPodAutoscaler", "ScaledObject"])
def test_another_autoscaler_is_refused_by_name(kind):
    other = {"kind": kind, "metadata": {"name": "old"}, "spec": {"scaleTargetRef": {"name": "worker"}}}
    assert f"{kind}/old" in refusal([workload(), other], SCALED)
    assert objects(injected([workload(), other]))[1] == other


def test_a_space_that_celery_would_keep_in_a_queues_name_is_named_and_its_target_is_kept():
    worker = workload(command=["celery", "-A", "app", "worker", "--queues=mail, reports"])
    result = run([worker], *USUAL, SCALED, "--queue-targets=mail=5,reports=300")
    metadata = objects(result.stdout)[1]["spec"]["triggers"][0]["metadata"]
    assert (metadata["queue"], metadata["queueTargets"]) == ("mail,reports", "mail=5,reports=300")
    assert "consumes ' reports', and not 'reports'" in result.stderr


def test_a_scaling_flag_with_no_scaled_object_is_warned_of():
    assert "no use for --max-replicas" in run([workload()], *USUAL, "--max-replicas=50").stderr
    assert (
        "no use for" not in run([workload()], *USUAL, "--max-replicas=50", "--scaled-object=it:6000").stderr
    )


def test_namesakes_get_pools_of_their_own_and_a_long_name_is_cut_for_keda():
    twins = [workload("w" * 63) for _ in "ab"]
    for namespace, each in zip("ab", twins, strict=True):
        each["metadata"]["namespace"] = namespace
    scaled = objects(injected(twins, "--workload=*", SCALED))[1::2]
    assert [each["spec"]["triggers"][0]["metadata"]["pool"][:3] for each in scaled] == ["a/w", "b/w"]
    assert len(scaled[0]["metadata"]["name"]) == 54
    scaled[0]["spec"]["triggers"].append({"type": "cron"})
    assert "a trigger of yours" in refusal([objects(injected(twins[:1], SCALED))[0], scaled[0]])
