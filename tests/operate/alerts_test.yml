# For `promtool test rules`: each rule fires for the sick, and none for the well.
rule_files: [../../monitoring/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'durable_tasks_tier_up{instance="sick", store="first"}', values: 0+0x30 }
      - { series: 'durable_tasks_tier_full{instance="sick", store="first"}', values: 0+0x30 }
      - { series: 'durable_tasks_tier_up{instance="sick", store="second"}', values: 1+0x30 }
      - { series: 'durable_tasks_tier_full{instance="sick", store="second"}', values: 1+0x30 }
      - { series: 'durable_tasks_tier_up{instance="well", store="first"}', values: 1+0x30 }
      - { series: 'durable_tasks_tier_full{instance="well", store="first"}', values: 0+0x30 }
      - { series: 'durable_tasks_commit_seconds_sum{instance="sick"}', values: 0+60x30 }
      - { series: 'durable_tasks_commit_seconds_count{instance="sick"}', values: 0+60x30 }
      - { series: 'durable_tasks_commit_seconds_sum{instance="well"}', values: 0+1x30 }
      - { series: 'durable_tasks_commit_seconds_count{instance="well"}', values: 0+60x30 }
      - { series: 'durable_tasks_refused_total{task="sick"}', values: 0+1x30 }
      - { series: 'durable_tasks_refused_total{task="well"}', values: 7+0x30 }
      - { series: 'durable_tasks_failed_total{task="sick"}', values: 0+1x30 }
      - { series: 'durable_tasks_failed_total{task="well"}', values: 7+0x30 }
      - { series: 'durable_tasks_retried_total{task="sick"}', values: 0+5x30 }
      - { series: 'durable_tasks_succeeded_total{task="sick"}', values: 0+1x30 }
      - { series: 'durable_tasks_retried_total{task="well"}', values: 0+1x30 }
      - { series: 'durable_tasks_succeeded_total{task="well"}', values: 0+5x30 }
      - { series: 'durable_tasks_oldest_due_age_seconds{task="sick"}', values: 0+60x30 }
      - { series: 'durable_tasks_paused{task="sick"}', values: 0+0x30 }
      - { series: 'durable_tasks_runnable{task="sick"}', values: 0+0x30 }
      - { series: 'durable_tasks_oldest_due_age_seconds{task="well"}', values: 0+60x30 }
      - { series: 'durable_tasks_paused{task="well"}', values: 1+0x30 }
      - { series: 'durable_tasks_runnable{task="well", instance="submitter"}', values: 0+0x30 }
      - { series: 'durable_tasks_runnable{task="well", instance="worker"}', values: 1+0x30 }
    promql_expr_test:
      - eval_time: 30m
        expr: sum by (alertname, task, instance, store) (ALERTS{alertstate="firing"})
        exp_samples:
          - { labels: '{alertname="DurableTasksNoTierTakesTasks", instance="sick"}', value: 1 }
          - { labels: '{alertname="DurableTasksRefused", task="sick"}', value: 1 }
          - { labels: '{alertname="DurableTasksStoreDown", instance="sick", store="first"}', value: 1 }
          - { labels: '{alertname="DurableTasksStoreFull", store="second"}', value: 1 }
          - { labels: '{alertname="DurableTasksFailed", task="sick"}', value: 1 }
          - { labels: '{alertname="DurableTasksMostlyRetried", task="sick"}', value: 1 }
          - { labels: '{alertname="DurableTasksBacklogLate", task="sick"}', value: 1 }
          - { labels: '{alertname="DurableTasksNoNodeRunsThem", task="sick"}', value: 1 }
          - { labels: '{alertname="DurableTasksSlowCommits", instance="sick"}', value: 1 }
