# Alerts for a job named "trunkline" that scrapes the admin listener. docs/observability.md lists the metrics.
groups:
  - name: trunkline
    rules:
      - alert: TrunklineDown
        expr: up{job="trunkline"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not respond to scrapes."
      - alert: TrunklineJournalUnwritable
        expr: trunkline_journal_writable == 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} rejects every call because it cannot write its journal."
          description: Free space on the state directory's disk. Calls resume automatically.
      - alert: TrunklineShippingStalled
        expr: min_over_time(trunkline_journal_backlog_bytes[10m]) > 0 and resets(trunkline_journal_backlog_bytes[10m]) == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Audit records of {{ $labels.instance }} are not reaching {{ $labels.sink }}."
          description: The records stay in the journal, and are not deleted until they are exported.
      - alert: TrunklineConfigRefused
        expr: trunkline_config_applied == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} uses an outdated configuration, so a revocation may not be in effect."
          description: Run `trunkline check`.
      - alert: TrunklineServerDown
        expr: trunkline_server_up == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Server {{ $labels.trunkline_server }} cannot be started or listed."
      - alert: TrunklineToolsWithheld
        expr: trunkline_server_withheld_tools > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Server {{ $labels.trunkline_server }} has tools that differ from the lock file."
          description: Review them with `trunkline lock --check`.
      - alert: TrunklineCallsFailing
        expr: |
          sum by (trunkline_server) (rate(trunkline_calls_total{trunkline_outcome=~"error|timeout", trunkline_server!=""}[10m]))
            / sum by (trunkline_server) (rate(trunkline_calls_total[10m])) > 0.2
          and sum by (trunkline_server) (increase(trunkline_calls_total[10m])) >= 20
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the calls to {{ $labels.trunkline_server }} fail."
      - alert: TrunklineOverheadHigh
        expr: histogram_quantile(0.99, sum by (instance, le) (rate(trunkline_overhead_seconds_bucket[5m]))) > 0.05
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} adds over 50 ms of overhead at the 99th percentile."
      - alert: TrunklineCredentialsRefused
        expr: sum by (instance, reason) (rate(trunkline_auth_rejections_total{reason!="missing"}[5m])) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps rejecting credentials with reason {{ $labels.reason }}."
      - alert: TrunklineRedisDown
        expr: trunkline_cluster_redis_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot reach Redis, so new callers get no owner replica and logins cannot be read."
      - alert: TrunklineOverloaded
        expr: increase(trunkline_bounds_reached_total{bound=~"MAX_(CONNECTIONS|HELD_BYTES|CALLER_.*|IN_FLIGHT)|max_instances"}[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps rejecting requests at the limit {{ $labels.bound }}."
