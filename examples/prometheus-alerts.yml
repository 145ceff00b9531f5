# For the figures of `baton stats --prometheus`. Several hosts may report one Redis, hence each `max`.
groups:
  - name: baton
    rules:
      - alert: BatonLockStuck
        expr: max by (class, prefix, pattern) (baton_oldest_hold_seconds > 30 and baton_waiters > 0)
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.pattern }} has been held for over 30 s, and others wait. Run baton list."
      - alert: BatonQueueLong
        expr: max by (class, prefix, pattern) (baton_waiters) > 20
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "Over 20 requests wait for {{ $labels.pattern }}. Run baton top."
      - alert: BatonTimeouts
        expr: sum by (class, pattern) (increase(baton_timeouts_total[5m])) > 5
        labels: { severity: warning }
        annotations:
          summary: "Waits for {{ $labels.pattern }} time out. The application's log names the holder."
      - alert: BatonLockLost
        expr: sum by (class, pattern) (increase(baton_losses_total[10m])) > 0
        labels: { severity: critical }
        annotations:
          summary: "Code ran on after it had lost {{ $labels.pattern }}. Check the data that the lock guards."
      - alert: BatonRedisDown
        expr: baton_redis_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The locks on Redis cannot be listed. Run baton doctor."
