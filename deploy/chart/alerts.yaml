# Every replica reports the whole fleet, so each rule takes the highest. `job` and `app` keep fleets apart.
groups:
  - name: headroom
    rules:
      - alert: HeadroomQueueHasNoWorker
        expr: |
          max by (job, app, queue) (headroom_queue_tasks{state="queued"}) > 0
          and max by (job, app, queue) (headroom_queue_slots) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ with $labels.app }}{{ . }}: {{ end }}Tasks wait on {{ $labels.queue }}, and no worker is ready."
          action: Check the ScaledObject, and why its pods do not start.

      # The target lets 5% of tasks be late. These fire when that allowance goes three times too fast for an
      # hour, or too fast at all for six. The shorter windows end each alert soon after its cause.
      - alert: HeadroomWaitTargetMissed
        expr: |
          (
            max by (job, app, queue) (rate(headroom_late_tasks_total[1h]) / rate(headroom_task_wait_seconds_count[1h])) > 0.15
            and max by (job, app, queue) (rate(headroom_late_tasks_total[5m]) / rate(headroom_task_wait_seconds_count[5m])) > 0.15
          ) or (
            max by (job, app, queue) (rate(headroom_late_tasks_total[6h]) / rate(headroom_task_wait_seconds_count[6h])) > 0.05
            and max by (job, app, queue) (rate(headroom_late_tasks_total[30m]) / rate(headroom_task_wait_seconds_count[30m])) > 0.05
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ with $labels.app }}{{ . }}: {{ end }}{{ $value | humanizePercentage }} of the tasks on {{ $labels.queue }} start later than its target."
          action: "`headroom report` says when and why."

      - alert: HeadroomQueueStalled
        # A task that never starts is never counted as late.
        expr: max by (job, app, queue) (headroom_queue_stalled_seconds - headroom_queue_target_wait_seconds) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ with $labels.app }}{{ . }}: {{ end }}Tasks on {{ $labels.queue }} are past their target, and none is starting."
          action: Run `headroom doctor`.

      - alert: HeadroomWorkerStuck
        # Its liveness probe soon restarts it, so the state does not last.
        expr: max by (job, app, pool) (max_over_time(headroom_workers{state="stuck"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ with $labels.app }}{{ . }}: {{ end }}A worker of {{ $labels.pool }} had free slots and took no work."
          action: Read the log of the container from before its restart.

      - alert: HeadroomTaskCutOff
        expr: max by (job, app, pool) (increase(headroom_drain_tasks_total{outcome=~"cut_off|parked"}[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ with $labels.app }}{{ . }}: {{ end }}A drain in {{ $labels.pool }} ran out of time, and cut a task off."
          action: See `headroom parked list`, and lengthen the grace period.

      - alert: HeadroomTaskLost
        expr: time() - max by (job, app, pool) (headroom_last_loss_timestamp_seconds) < 900
        labels: {severity: critical}
        annotations:
          summary: "{{ with $labels.app }}{{ . }}: {{ end }}A worker of {{ $labels.pool }} has lost a task."
          action: "`headroom status` says which pod, when and why."

      - alert: HeadroomSnapshotStale
        expr: max by (job, app) (headroom_snapshot_age_seconds) > 10
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ with $labels.app }}{{ . }}: {{ end }}An aggregator cannot read Redis or the broker, so KEDA gets errors."
          action: Run `headroom doctor`.

      - alert: HeadroomAggregatorDown
        expr: |
          max by (job, app) (max_over_time(headroom_snapshot_age_seconds[6h])) unless max by (job, app) (headroom_snapshot_age_seconds)
          or absent_over_time(headroom_snapshot_age_seconds[6h])
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ with $labels.app }}{{ . }}: {{ end }}No aggregator answers a scrape, so pools stay at their fallback size and no task is recovered."
          action: See why its pods do not run, or why Prometheus does not reach them. If it was removed on purpose, silence this for 6 hours.

      - alert: HeadroomTasksParked
        expr: max by (job, app) (headroom_parked_tasks) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ with $labels.app }}{{ . }}: {{ end }}Tasks that were cut off are parked, and wait for a decision."
          action: See `headroom parked list`, and requeue or drop them.

      - alert: HeadroomKedaNotCalling
        expr: max by (job, app) (headroom_snapshot_age_seconds) unless sum by (job, app) (increase(headroom_rpcs_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ with $labels.app }}{{ . }}: {{ end }}KEDA does not call the aggregator, so nothing is scaled."
          action: See that there is a ScaledObject, that KEDA runs, and that it reaches port 6000.

      - alert: HeadroomPoolNearMemoryLimit
        expr: max by (job, app, pool) (headroom_pool_memory_limit_ratio) >= 0.85
        labels: {severity: warning}
        annotations:
          summary: "{{ with $labels.app }}{{ . }}: {{ end }}A pod of the pool {{ $labels.pool }} is close to its memory limit."
          action: Run `headroom advise` for the limit, or the concurrency, that would fit.
