# Prometheus's alert rules for Emberlog. Name this file under rule_files.
# docs/reference/monitoring.md explains the metrics.
# "critical" means that reads, writes or verdicts have stopped, or are about to. Adjust the thresholds to your traffic.
groups:
  - name: emberlog-processes
    rules:
      - alert: EmberlogDown
        # Any target that served Emberlog's metrics within the last day, whatever its job is called.
        expr: up == 0 and on (job, instance) last_over_time(emberlog_http_requests_total[1d])
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} does not answer."}
      - alert: EmberlogRegistryNotReady
        expr: emberlog_registry_ready == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "The registry {{ $labels.instance }} can't read its topic."}
      - alert: EmberlogHttpErrors
        expr: sum by (job, instance) (rate(emberlog_http_requests_total{status=~"5..", route!="/ready"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} keeps answering with server errors."}

  - name: emberlog-brokers
    rules:
      - alert: EmberlogBrokerNotReady
        expr: emberlog_broker_ready == 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "The broker {{ $labels.instance }} is not ready. Its /ready says why."}
      - alert: EmberlogPartitionsOffline
        expr: max by (job) (emberlog_broker_offline_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "Partitions with no leader: {{ $value }}."}
      - alert: EmberlogWritesRefused
        expr: emberlog_broker_under_min_isr_partitions > 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "Partitions on {{ $labels.instance }} with too few replicas for acks=all: {{ $value }}."}
      - alert: EmberlogDiskErrors
        expr: emberlog_broker_failed_partitions > 0
        labels: {severity: critical}
        annotations: {summary: "Partitions on {{ $labels.instance }} that a disk error has made read-only: {{ $value }}."}
      - alert: EmberlogPartitionsDamaged
        expr: emberlog_broker_damaged_partitions > 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "Damaged partitions on {{ $labels.instance }} that no repair has mended: {{ $value }}."}
      - alert: EmberlogTieringFailing
        expr: emberlog_broker_remote_failing_partitions > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Partitions on {{ $labels.instance }} that can't use the object store: {{ $value }}."}
      - alert: EmberlogDamageRepaired
        expr: increase(emberlog_broker_repairs_total[1h]) > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} has repaired a damaged partition. Look at its disk."}
      - alert: EmberlogUnderReplicated
        expr: emberlog_broker_under_replicated_partitions > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Partitions led by {{ $labels.instance }} with a replica out of sync: {{ $value }}."}
      - alert: EmberlogDiskAlmostFull
        expr: emberlog_broker_disk_free_bytes / emberlog_broker_disk_size_bytes < 0.05
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "The disk of {{ $labels.instance }} has {{ $value | humanizePercentage }} free."}
      - alert: EmberlogDiskFilling
        expr: >-
          predict_linear(emberlog_broker_disk_free_bytes[1h], 6 * 3600) < 0
          and emberlog_broker_disk_free_bytes / emberlog_broker_disk_size_bytes < 0.4
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "At this rate, the disk of {{ $labels.instance }} is full within six hours."}
      - alert: EmberlogLagGrowing
        # The series moves to another broker with the group's coordinator.
        expr: >-
          max by (job, group, topic) (emberlog_group_lag) > 1000
          and max by (job, group, topic) (deriv(emberlog_group_lag[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The group {{ $labels.group }} is falling behind on {{ $labels.topic }}."}

  - name: emberlog-jobs
    rules:
      - alert: EmberlogQueryNotRunning
        expr: emberlog_job_query_running == 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "The query {{ $labels.query }} is not running. The job's /ready says why."}
      - alert: EmberlogQueryFailing
        expr: increase(emberlog_job_query_failures_total[30m]) > 3
        labels: {severity: warning}
        annotations: {summary: "The query {{ $labels.query }} keeps failing and starting again."}
      - alert: EmberlogValidatorRaising
        expr: increase(emberlog_job_verdicts_total{result="ERROR"}[10m]) > 0
        labels: {severity: warning}
        annotations: {summary: "The check {{ $labels.check }} raises errors. Mend it, and run emberlog retry."}
      - alert: EmberlogDeadLetters
        expr: increase(emberlog_job_dead_letters_total[10m]) > 0
        labels: {severity: warning}
        annotations: {summary: "The job at {{ $labels.instance }} has set records aside. emberlog dlq shows them."}
