# Every replica reports the whole fleet, so each rule takes the highest. `job` keeps aggregators apart.
groups:
  - name: headroom
    rules:
      - alert: HeadroomQueueHasNoWorker
        expr: |
          max by (job, queue) (headroom_queue_tasks{state="queued"}) > 0
          and max by (job, queue) (headroom_queue_slots) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Tasks wait on {{ $labels.queue }}, and no worker is ready."
          action: Check the ScaledObject, and why its pods do not start.

      # The target lets 5% of tasks be late. These fire when that allowance goes three times too fast for an
      # hour, or too fast at all for six. The shorter windows end each alert soon after its cause.
      - alert: HeadroomWaitTargetMissed
        expr: |
          (
            max by (job, queue) (rate(headroom_late_tasks_total[1h]) / rate(headroom_task_wait_seconds_count[1h])) > 0.15
            and max by (job, queue) (rate(headroom_late_tasks_total[5m]) / rate(headroom_task_wait_seconds_count[5m])) > 0.15
          ) or (
            max by (job, queue) (rate(headroom_late_tasks_total[6h]) / rate(headroom_task_wait_seconds_count[6h])) > 0.05
            and max by (job, queue) (rate(headroom_late_tasks_total[30m]) / rate(headroom_task_wait_seconds_count[30m])) > 0.05
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the tasks on {{ $labels.queue }} start later than its target."
          action: "`headroom report` says when and why."

      - alert: HeadroomQueueStalled
        # A task that never starts is never counted as late.
        expr: max by (job, queue) (headroom_queue_stalled_seconds - headroom_queue_target_wait_seconds) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Tasks on {{ $labels.queue }} are past their target, and none is starting."
          action: Run `headroom doctor`.

      - alert: HeadroomWorkerStuck
        # Its liveness probe soon restarts it, so the state does not last.
        expr: max by (job, pool) (max_over_time(headroom_workers{state="stuck"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A worker of {{ $labels.pool }} had free slots and took no work."
          action: Read the log of the container from before its restart.

      - alert: HeadroomTaskCutOff
        expr: max by (job, pool) (increase(headroom_drain_tasks_total{outcome=~"cut_off|parked"}[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "A drain in {{ $labels.pool }} ran out of time, and cut a task off."
          action: See `headroom parked list`, and lengthen the grace period.

      - alert: HeadroomTaskLost
        expr: time() - max by (job, pool) (headroom_last_loss_timestamp_seconds) < 900
        labels: {severity: critical}
        annotations:
          summary: "A worker of {{ $labels.pool }} has lost a task."
          action: "`headroom status` says which pod, when and why."

      - alert: HeadroomSnapshotStale
        expr: max by (job) (headroom_snapshot_age_seconds) > 10
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: An aggregator cannot read Redis or the broker, so KEDA gets errors.
          action: Run `headroom doctor`.
