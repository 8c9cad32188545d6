# Prometheus alert rules, for a scrape job named ldp-gateway. The thresholds are a start: fit them to your load.
groups:
  - name: ldp-gateway
    rules:
      - alert: LdpGatewayDown
        expr: up{job="ldp-gateway"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer"
      - alert: LdpGatewayNotReady
        expr: ldp_gateway_ready == 0
        for: 3m  # longer than a drain
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} refuses new work; check its store and disk"
      - alert: LdpGatewayStoreLogGrowing
        expr: ldp_gateway_store_wal_bytes > 256 * 2^20
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot empty its write-ahead log; end the program that has its store open"
      - alert: LdpGatewayReloadFailed
        expr: ldp_gateway_config_ok == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} still runs its old config; run `ldp-gateway check` before it restarts"
      - alert: LdpGatewayDelegateDown
        expr: ldp_gateway_delegate_up == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.delegate }} is down; `ldp-gateway delegates` says why"
      - alert: LdpGatewayTasksFailing
        expr: >-
          sum by (instance, delegate) (increase(ldp_gateway_tasks_total{state="failed"}[15m]))
          / (sum by (instance, delegate) (increase(ldp_gateway_tasks_total[15m])) >= 5) > 0.2
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the tasks on {{ $labels.delegate }} fail"
      - alert: LdpGatewayQueueStuck
        expr: ldp_gateway_oldest_queued_seconds > 900
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A task has been queued for {{ $value | humanizeDuration }}"
      - alert: LdpGatewayQuestionWaiting
        expr: ldp_gateway_open_questions > 0
        for: 2m  # shorter than limits.question_secs
        labels: { severity: info }
        annotations:
          summary: "An agent waits for an answer; see `ldp-gateway questions`"
      - alert: LdpGatewaySlowCommits
        expr: histogram_quantile(0.99, rate(ldp_gateway_commit_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The store of {{ $labels.instance }} is slow, and every task waits for it"
      - alert: LdpGatewayOverloaded
        expr: histogram_quantile(0.99, rate(ldp_gateway_loop_lag_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is short of CPU"
      - alert: LdpGatewaySpending
        expr: sum by (instance) (increase(ldp_gateway_cost_usd_total[1h])) > 20
        labels: { severity: warning }
        annotations:
          summary: "Delegates reported {{ $value | humanize }} USD in an hour; see `ldp-gateway usage`"
