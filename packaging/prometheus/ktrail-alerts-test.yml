# For `promtool test rules`. The host "sick" has every trouble, and "well" stays just short of each.
rule_files: [ktrail-alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - series: 'ktrail_request_duration_seconds_count{instance="sick", role="server", address="127.0.0.1:80"}'
        values: 0+100x20
      - series: 'ktrail_request_duration_seconds_count{instance="well", role="server", address="127.0.0.1:80"}'
        values: 0+100x20
      - series: 'ktrail_request_duration_seconds_bucket{instance="sick", role="server", address="127.0.0.1:80", le="0.1"}'
        values: 0+90x20
      - series: 'ktrail_request_duration_seconds_bucket{instance="well", role="server", address="127.0.0.1:80", le="0.1"}'
        values: 0+96x20
      - series: 'ktrail_runqueue_latency_seconds_sum{instance="sick", cgroup="/web", comm="nginx"}'
        values: 0+40x20
      - series: 'ktrail_runqueue_latency_seconds_sum{instance="well", cgroup="/web", comm="nginx"}'
        values: 0+25x20
      - series: 'ktrail_triggers_total{instance="sick", rule="runq>100ms"}'
        values: 0x15 1x5
      - series: 'ktrail_triggers_total{instance="well", rule="runq>100ms"}'
        values: 3x20
      - series: 'ktrail_lost_events_total{instance="sick"}'
        values: 0+5x20
      - series: 'ktrail_lost_events_total{instance="well"}'
        values: 0x17 9x3
      - series: 'ktrail_snapshot_failures_total{instance="sick"}'
        values: 0x10 1x10
      - series: 'ktrail_snapshot_failures_total{instance="well"}'
        values: 0x20
      - series: 'up{instance="sick", job="ktrail"}'
        values: 1x10 0x10
      - series: 'up{instance="well", job="ktrail"}'
        values: 1x17 0x3
    alert_rule_test:
      - eval_time: 20m
        alertname: KtrailSlowRequests
        exp_alerts:
          - exp_labels: {severity: warning, instance: sick, address: "127.0.0.1:80"}
            exp_annotations:
              summary: "Over 5% of the requests to 127.0.0.1:80 on sick take over 100 ms"
      - eval_time: 20m
        alertname: KtrailWaitingForCpu
        exp_alerts:
          - exp_labels: {severity: warning, instance: sick, cgroup: /web}
            exp_annotations:
              summary: "Threads of /web on sick wait for a CPU for over half of each second"
      - eval_time: 20m
        alertname: KtrailRuleBroken
        exp_alerts:
          - exp_labels: {severity: info, instance: sick, rule: "runq>100ms"}
            exp_annotations:
              summary: "A wait on sick broke runq>100ms; run ktrail why on the latest snapshot"
      - eval_time: 20m
        alertname: KtrailLosingEvents
        exp_alerts:
          - exp_labels: {severity: warning, instance: sick}
            exp_annotations:
              summary: "ktrail on sick loses events; raise --buffer-size, or record -e waits"
      - eval_time: 20m
        alertname: KtrailSnapshotsFail
        exp_alerts:
          - exp_labels: {severity: warning, instance: sick}
            exp_annotations:
              summary: "ktrail on sick could not write a snapshot; see its log"
      - eval_time: 20m
        alertname: KtrailDown
        exp_alerts:
          - exp_labels: {severity: warning, instance: sick, job: ktrail}
            exp_annotations:
              summary: "ktrail on sick does not answer"
