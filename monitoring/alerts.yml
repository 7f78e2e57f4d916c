# Prometheus alert rules for durable-tasks. Add this file to `rule_files`.
# Every node reports a shared store's backlog, so those rules take the maximum and not the sum.
groups:
  - name: durable-tasks
    rules:
      - alert: DurableTasksNoTierTakesTasks
        expr: |
          max without (store) (durable_tasks_tier_up * (1 - max_over_time(durable_tasks_tier_full[1m]))) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} can store no task: each of its tiers is down or full."

      - alert: DurableTasksRefused
        expr: sum by (tasks_namespace, task) (increase(durable_tasks_refused_total[5m])) > 0
        labels: { severity: critical }
        annotations:
          summary: "Submits of {{ $labels.task }} are being handed back to their callers."

      - alert: DurableTasksStoreDown
        expr: durable_tasks_tier_up == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} can't write to {{ $labels.store }}."

      - alert: DurableTasksStoreFull
        expr: max by (tasks_namespace, store) (max_over_time(durable_tasks_tier_full[5m])) == 1
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.store }} refuses new tasks for want of room."

      - alert: DurableTasksFailed
        expr: sum by (tasks_namespace, task) (increase(durable_tasks_failed_total[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "Tasks named {{ $labels.task }} have failed for good, and wait to be retried by hand."

      - alert: DurableTasksMostlyRetried
        expr: |
          sum by (tasks_namespace, task) (rate(durable_tasks_retried_total[10m]))
            > sum by (tasks_namespace, task) (rate(durable_tasks_succeeded_total[10m]))
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "More attempts of {{ $labels.task }} fail than succeed."

      - alert: DurableTasksBacklogLate
        expr: |
          max by (tasks_namespace, task) (durable_tasks_oldest_due_age_seconds) > 600
            unless max by (tasks_namespace, task) (durable_tasks_paused) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A task named {{ $labels.task }} has been due for over 10 minutes."

      - alert: DurableTasksNoNodeRunsThem
        expr: |
          max by (tasks_namespace, task) (durable_tasks_oldest_due_age_seconds{task!="(other)"}) > 0
            and max by (tasks_namespace, task) (durable_tasks_runnable) == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Tasks named {{ $labels.task }} are due, and no node runs that name."

      - alert: DurableTasksSlowCommits
        expr: |
          rate(durable_tasks_commit_seconds_sum[5m]) / rate(durable_tasks_commit_seconds_count[5m]) > 0.5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Writes from {{ $labels.instance }} to {{ $labels.store }} take over half a second."
