# promtool test rules alerts_test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a queue that is waking from zero is left alone, and one that stays unserved is not
    interval: 1m
    input_series:
      - {series: 'headroom_queue_tasks{job="h", queue="waking", state="queued"}', values: 9x10}
      - {series: 'headroom_queue_slots{job="h", queue="waking"}', values: 0 0 0 4x7}
      - {series: 'headroom_queue_tasks{job="h", queue="idle", state="queued"}', values: 0x10}
      - {series: 'headroom_queue_tasks{job="h", queue="idle", state="scheduled"}', values: 9x10}
      - {series: 'headroom_queue_slots{job="h", queue="idle"}', values: 0x10}
      - {series: 'headroom_queue_tasks{job="h", queue="mail", state="queued"}', values: 9x10}
      - {series: 'headroom_queue_slots{job="h", queue="mail"}', values: 0x10}
    alert_rule_test:
      - {alertname: HeadroomQueueHasNoWorker, eval_time: 4m}
      - alertname: HeadroomQueueHasNoWorker
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: h, queue: mail, severity: critical}
            exp_annotations:
              summary: Tasks wait on mail, and no worker is ready.
              action: Check the ScaledObject, and why its pods do not start.

  - name: a late burst is within the allowance, and a lasting miss is not, whether large or small
    interval: 1m
    input_series:
      - {series: 'headroom_task_wait_seconds_count{job="h", queue="burst"}', values: 0+100x480}
      - {series: 'headroom_late_tasks_total{job="h", queue="burst"}', values: 0x360 100+100x2 300x116}
      - {series: 'headroom_task_wait_seconds_count{job="h", queue="broken"}', values: 0+100x480}
      - {series: 'headroom_late_tasks_total{job="h", queue="broken"}', values: 0x360 100+100x29 3000x89}
      - {series: 'headroom_task_wait_seconds_count{job="h", queue="slow"}', values: 0+100x480}
      - {series: 'headroom_late_tasks_total{job="h", queue="slow"}', values: 0+8x480}
      - {series: 'headroom_task_wait_seconds_count{job="h", queue="fine"}', values: 0+100x480}
      - {series: 'headroom_late_tasks_total{job="h", queue="fine"}', values: 0+4x480}
    alert_rule_test:
      - alertname: HeadroomWaitTargetMissed
        eval_time: 378m
        exp_alerts:
          - exp_labels: {job: h, queue: broken, severity: warning}
            exp_annotations:
              summary: 30% of the tasks on broken start later than its target.
              action: "`headroom report` says when and why."
          - exp_labels: {job: h, queue: slow, severity: warning}
            exp_annotations:
              summary: 8% of the tasks on slow start later than its target.
              action: "`headroom report` says when and why."
      - alertname: HeadroomWaitTargetMissed
        eval_time: 430m
        exp_alerts:
          - exp_labels: {job: h, queue: slow, severity: warning}
            exp_annotations:
              summary: 8% of the tasks on slow start later than its target.
              action: "`headroom report` says when and why."

  - name: a queue that starts nothing is told of, though no task of it is ever counted as late
    interval: 1m
    input_series:
      - {series: 'headroom_queue_stalled_seconds{job="h", queue="waking"}', values: 0 60 0x8}
      - {series: 'headroom_queue_target_wait_seconds{job="h", queue="waking"}', values: 10x10}
      - {series: 'headroom_queue_stalled_seconds{job="h", queue="mail"}', values: 0+60x10}
      - {series: 'headroom_queue_target_wait_seconds{job="h", queue="mail"}', values: 10x10}
    alert_rule_test:
      - {alertname: HeadroomQueueStalled, eval_time: 2m}
      - alertname: HeadroomQueueStalled
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: h, queue: mail, severity: critical}
            exp_annotations:
              summary: Tasks on mail are past their target, and none is starting.
              action: Run `headroom doctor`.

  - name: a stuck worker is told of after its restart too
    interval: 1m
    input_series:
      - {series: 'headroom_workers{job="h", pool="mail", state="stuck"}', values: 0 0 1 0x20}
      - {series: 'headroom_workers{job="h", pool="mail", state="ready"}', values: 3x23}
    alert_rule_test:
      - {alertname: HeadroomWorkerStuck, eval_time: 1m}
      - alertname: HeadroomWorkerStuck
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: h, pool: mail, severity: warning}
            exp_annotations:
              summary: A worker of mail had free slots and took no work.
              action: Read the log of the container from before its restart.
      - {alertname: HeadroomWorkerStuck, eval_time: 14m}

  - name: a task that is cut off gives one alert from two replicas, and a requeued one gives none
    interval: 1m
    input_series:
      - {series: 'headroom_drain_tasks_total{job="h", instance="a", pool="mail", outcome="cut_off"}', values: 0x4 1x20}
      - {series: 'headroom_drain_tasks_total{job="h", instance="b", pool="mail", outcome="cut_off"}', values: 0x4 1x20}
      - {series: 'headroom_drain_tasks_total{job="h", instance="a", pool="web", outcome="requeued"}', values: 0+1x24}
    alert_rule_test:
      - {alertname: HeadroomTaskCutOff, eval_time: 4m}
      - alertname: HeadroomTaskCutOff
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: h, pool: mail, severity: critical}
            exp_annotations:
              summary: A drain in mail ran out of time, and cut a task off.
              action: See `headroom parked list`, and lengthen the grace period.
      - {alertname: HeadroomTaskCutOff, eval_time: 22m}

  - name: a loss is told for a quarter of an hour, though its series begins with it
    interval: 1m
    input_series:
      - {series: 'headroom_last_loss_timestamp_seconds{job="h", pool="mail"}', values: _x5 280x20}
    alert_rule_test:
      - {alertname: HeadroomTaskLost, eval_time: 4m}
      - alertname: HeadroomTaskLost
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: h, pool: mail, severity: critical}
            exp_annotations:
              summary: A worker of mail has lost a task.
              action: "`headroom status` says which pod, when and why."
      - {alertname: HeadroomTaskLost, eval_time: 21m}

  - name: a failover is left alone, and an outage is not
    interval: 1m
    input_series:
      - {series: 'headroom_snapshot_age_seconds{job="h"}', values: 1 25 1 1 30+60x5}
    alert_rule_test:
      - {alertname: HeadroomSnapshotStale, eval_time: 1m}
      - alertname: HeadroomSnapshotStale
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: h, severity: critical}
            exp_annotations:
              summary: An aggregator cannot read Redis or the broker, so KEDA gets errors.
              action: Run `headroom doctor`.

  - name: one replica may go, and not the last
    interval: 1m
    input_series:
      - {series: 'headroom_snapshot_age_seconds{job="h", pod="a"}', values: 1x2 stale}
      - {series: 'headroom_snapshot_age_seconds{job="h", pod="b"}', values: 1x9 stale}
      - {series: 'headroom_snapshot_age_seconds{job="other", app="big", service="shared"}', values: _x4 1x20}
      - {series: 'headroom_snapshot_age_seconds{job="other", app="big", service="its-own"}', values: 1x4 stale}
    alert_rule_test:
      - {alertname: HeadroomAggregatorDown, eval_time: 9m}
      - alertname: HeadroomAggregatorDown
        eval_time: 13m
        exp_alerts:
          - exp_labels: {job: h, severity: critical}
            exp_annotations:
              summary: No aggregator answers a scrape, so pools stay at their fallback size and no task is recovered.
              action: See why its pods do not run, or why Prometheus does not reach them. If it was removed on purpose, silence this for 6 hours.

  - name: a task that stays parked, and a KEDA that stops calling
    interval: 1m
    input_series:
      - {series: 'headroom_snapshot_age_seconds{job="h"}', values: 1x40}
      - {series: 'headroom_parked_tasks{job="h"}', values: 0 1 0 4x40}
      - {series: 'headroom_rpcs_total{job="h", method="IsActive"}', values: 0+2x15 30x25}
    alert_rule_test:
      - {alertname: HeadroomTasksParked, eval_time: 7m}
      - alertname: HeadroomTasksParked
        eval_time: 9m
        exp_alerts:
          - exp_labels: {job: h, severity: warning}
            exp_annotations:
              summary: Tasks that were cut off are parked, and wait for a decision.
              action: See `headroom parked list`, and requeue or drop them.
      - {alertname: HeadroomKedaNotCalling, eval_time: 25m}
      - alertname: HeadroomKedaNotCalling
        eval_time: 35m
        exp_alerts:
          - exp_labels: {job: h, severity: warning}
            exp_annotations:
              summary: KEDA does not call the aggregator, so nothing is scaled.
              action: See that there is a ScaledObject, that KEDA runs, and that it reaches port 6000.

  - name: a pool comes close to its memory limit
    interval: 1m
    input_series:
      - {series: 'headroom_pool_memory_limit_ratio{job="h", pool="worker"}', values: 0.5x5 0.9}
    alert_rule_test:
      - {alertname: HeadroomPoolNearMemoryLimit, eval_time: 5m}
      - alertname: HeadroomPoolNearMemoryLimit
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: h, pool: worker, severity: warning}
            exp_annotations:
              summary: A pod of the pool worker is close to its memory limit.
              action: Run `headroom advise` for the limit, or the concurrency, that would fit.
