rule_files: [../../examples/prometheus-alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'baton_oldest_hold_seconds{class="Mutex",pattern="goods:*"}', values: 0 60 120 180 }
      - { series: 'baton_waiters{class="Mutex",pattern="goods:*"}', values: 0 30 30 30 }
      - { series: 'baton_oldest_hold_seconds{class="Mutex",pattern="cron"}', values: 600x3 }
      - { series: 'baton_waiters{class="Mutex",pattern="cron"}', values: 0x3 }
      - { series: 'baton_timeouts_total{class="Mutex",pattern="goods:*"}', values: 0+10x3 }
      - { series: 'baton_losses_total{class="Mutex",pattern="cron"}', values: 0 0 1 1 }
      - { series: baton_redis_up, values: 1 0 0 0 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 0m }
      - expr: count by (alertname, pattern) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples:
          - { labels: '{alertname="BatonLockStuck",pattern="goods:*"}', value: 1 }
          - { labels: '{alertname="BatonQueueLong",pattern="goods:*"}', value: 1 }
          - { labels: '{alertname="BatonTimeouts",pattern="goods:*"}', value: 1 }
          - { labels: '{alertname="BatonLockLost",pattern="cron"}', value: 1 }
          - { labels: '{alertname="BatonRedisDown"}', value: 1 }
