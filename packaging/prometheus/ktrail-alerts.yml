# Alerts on the metrics of `ktrail daemon`. Add this file to Prometheus's rule_files, and name the
# job that scrapes the daemons "ktrail". A threshold must be a bucket's end: a power of ten.
groups:
  - name: ktrail
    rules:
      - alert: KtrailSlowRequests
        expr: |
          1 - sum by (instance, address) (rate(ktrail_request_duration_seconds_bucket{role="server", le="0.1"}[5m]))
            / sum by (instance, address) (rate(ktrail_request_duration_seconds_count{role="server"}[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of the requests to {{ $labels.address }} on {{ $labels.instance }} take over 100 ms"

      - alert: KtrailWaitingForCpu
        expr: sum by (instance, cgroup) (rate(ktrail_runqueue_latency_seconds_sum[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Threads of {{ $labels.cgroup }} on {{ $labels.instance }} wait for a CPU for over half of each second"

      - alert: KtrailRuleBroken
        expr: increase(ktrail_triggers_total[10m]) > 0
        labels: {severity: info}
        annotations:
          summary: "A wait on {{ $labels.instance }} broke {{ $labels.rule }}; run ktrail why on the latest snapshot"

      - alert: KtrailLosingEvents
        expr: rate(ktrail_lost_events_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "ktrail on {{ $labels.instance }} loses events; raise --buffer-size, or record -e waits"

      - alert: KtrailSnapshotsFail
        expr: increase(ktrail_snapshot_failures_total[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "ktrail on {{ $labels.instance }} could not write a snapshot; see its log"

      - alert: KtrailDown
        expr: up{job="ktrail"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "ktrail on {{ $labels.instance }} does not answer"
