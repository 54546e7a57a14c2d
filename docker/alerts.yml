# Prometheus alert rules for the daemon itself. They expect a scrape job named `streamdet`.
groups:
  - name: streamdet
    rules:
      - alert: StreamdetDown
        expr: up{job="streamdet"} == 0 or absent(up{job="streamdet"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Worker {{ $labels.instance }} does not answer

      - alert: StreamdetNotReady
        expr: streamdet_ready == 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: Worker {{ $labels.instance }} is not judging; its /readyz and log say why

      - alert: StreamdetFallingBehind
        expr: streamdet_lag_records > 10000 and deriv(streamdet_lag_records[10m]) >= 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Partition {{ $labels.partition }} is behind and not catching up; add a worker

      - alert: StreamdetNoRecords
        expr: sum by (job) (increase(streamdet_records_total[30m])) == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: No worker has read a record for an hour

      - alert: StreamdetDeadLetters
        expr: rate(streamdet_dead_letters_total[10m]) > 0.01 * rate(streamdet_records_total[10m])
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of records are unreadable; the dead letters give the reason

      - alert: StreamdetLateReadings
        expr: >
          rate(streamdet_readings_total{fate="late"}[10m])
          > ignoring (fate) 0.05 * sum without (fate) (rate(streamdet_readings_total[10m]))
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of readings are late or repeated and not judged; see input.reorder

      - alert: StreamdetKeyLimitReached
        expr: increase(streamdet_readings_total{fate="overflow"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Some keys are not judged; raise keys.limit

      - alert: StreamdetConfigNotApplied
        expr: streamdet_config_refused == 1 or streamdet_config_needs_restart == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Worker {{ $labels.instance }} does not run what its config file says

      - alert: StreamdetRetrainingFailed
        expr: increase(streamdet_retrainings_total{outcome="failed"}[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: Retraining failed on {{ $labels.instance }}; its log has the cause
