# Unit tests of alerts.yaml: promtool test rules deploy/alerts_test.yaml
# In each, the instance `bad` must raise the alert, and the others must not.
rule_files: [alerts.yaml]
tests:
  - name: down, and not for a restart
    interval: 1m
    input_series:
      - { series: 'up{job="ldp-gateway",instance="bad"}', values: 1 0 0 0 }
      - { series: 'up{job="ldp-gateway",instance="restarted"}', values: 1 1 0 0 }
      - { series: 'up{job="other",instance="other"}', values: 0x3 }
    alert_rule_test:
      - alertname: LdpGatewayDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, job: ldp-gateway, instance: bad }
            exp_annotations: { summary: bad does not answer }

  - name: not ready, and not for a drain
    interval: 1m
    input_series:
      - { series: 'ldp_gateway_ready{instance="bad"}', values: 0x3 }
      - { series: 'ldp_gateway_ready{instance="draining"}', values: 1 0 0 0 }
    alert_rule_test:
      - alertname: LdpGatewayNotReady
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, instance: bad }
            exp_annotations: { summary: bad refuses new work; check its store and disk }

  - name: gauges that stay wrong
    interval: 1m
    input_series:
      - { series: 'ldp_gateway_store_wal_bytes{instance="bad"}', values: 270000000x5 }
      - { series: 'ldp_gateway_store_wal_bytes{instance="good"}', values: 260000000x5 }
      - { series: 'ldp_gateway_config_ok{instance="bad"}', values: 0x5 }
      - { series: 'ldp_gateway_config_ok{instance="good"}', values: 1x5 }
      - { series: 'ldp_gateway_delegate_up{instance="bad",delegate="coder"}', values: 0x5 }
      - { series: 'ldp_gateway_delegate_up{instance="rested",delegate="coder"}', values: 0 0 1 0 0 0 }
      - { series: 'ldp_gateway_oldest_queued_seconds{instance="bad"}', values: 960+60x5 }
      - { series: 'ldp_gateway_oldest_queued_seconds{instance="busy"}', values: 600x5 }
      - { series: 'ldp_gateway_open_questions{instance="bad"}', values: 0 0 0 1 1 1 }
      - { series: 'ldp_gateway_open_questions{instance="answered"}', values: 1 1 1 0 0 0 }
    alert_rule_test:
      - alertname: LdpGatewayStoreLogGrowing
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, instance: bad }
            exp_annotations: { summary: bad cannot empty its write-ahead log; end the program that has its store open }
      - alertname: LdpGatewayReloadFailed
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, instance: bad }
            exp_annotations: { summary: "bad still runs its old config; run `ldp-gateway check` before it restarts" }
      - alertname: LdpGatewayDelegateDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, instance: bad, delegate: coder }
            exp_annotations: { summary: "coder is down; `ldp-gateway delegates` says why" }
      - alertname: LdpGatewayQueueStuck
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, instance: bad }
            exp_annotations: { summary: A task has been queued for 21m 0s }
      - alertname: LdpGatewayQuestionWaiting
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: info, instance: bad }
            exp_annotations: { summary: "An agent waits for an answer; see `ldp-gateway questions`" }

  - name: failing, and not for a few tasks or a small share
    interval: 1m
    input_series:
      - { series: 'ldp_gateway_tasks_total{instance="bad",delegate="coder",state="completed"}', values: 0+2x20 }
      - series: 'ldp_gateway_tasks_total{instance="bad",delegate="coder",state="failed",code="REQUEST_TIMEOUT"}'
        values: 0+1x20
      - series: 'ldp_gateway_tasks_total{instance="bad",delegate="coder",state="failed",code="OTHER"}'
        values: 0+1x20
      - { series: 'ldp_gateway_tasks_total{instance="good",delegate="coder",state="completed"}', values: 0+9x20 }
      - series: 'ldp_gateway_tasks_total{instance="good",delegate="coder",state="failed",code="OTHER"}'
        values: 0+1x20
      - series: 'ldp_gateway_tasks_total{instance="quiet",delegate="coder",state="failed",code="OTHER"}'
        values: 0x9 2x10
    alert_rule_test:
      - alertname: LdpGatewayTasksFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, instance: bad, delegate: coder }
            exp_annotations: { summary: 50% of the tasks on coder fail }

  - name: slow, and not for one in a thousand
    interval: 1m
    input_series:
      - { series: 'ldp_gateway_commit_seconds_bucket{instance="bad",le="0.25"}', values: 0+900x15 }
      - { series: 'ldp_gateway_commit_seconds_bucket{instance="bad",le="1.0"}', values: 0+1000x15 }
      - { series: 'ldp_gateway_commit_seconds_bucket{instance="bad",le="+Inf"}', values: 0+1000x15 }
      - { series: 'ldp_gateway_commit_seconds_bucket{instance="good",le="0.25"}', values: 0+999x15 }
      - { series: 'ldp_gateway_commit_seconds_bucket{instance="good",le="1.0"}', values: 0+1000x15 }
      - { series: 'ldp_gateway_commit_seconds_bucket{instance="good",le="+Inf"}', values: 0+1000x15 }
      - { series: 'ldp_gateway_loop_lag_seconds_bucket{instance="bad",le="0.25"}', values: 0+900x15 }
      - { series: 'ldp_gateway_loop_lag_seconds_bucket{instance="bad",le="1.0"}', values: 0+1000x15 }
      - { series: 'ldp_gateway_loop_lag_seconds_bucket{instance="bad",le="+Inf"}', values: 0+1000x15 }
      - { series: 'ldp_gateway_loop_lag_seconds_bucket{instance="good",le="0.25"}', values: 0+999x15 }
      - { series: 'ldp_gateway_loop_lag_seconds_bucket{instance="good",le="1.0"}', values: 0+1000x15 }
      - { series: 'ldp_gateway_loop_lag_seconds_bucket{instance="good",le="+Inf"}', values: 0+1000x15 }
    alert_rule_test:
      - alertname: LdpGatewaySlowCommits
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, instance: bad }
            exp_annotations: { summary: "The store of bad is slow, and every task waits for it" }
      - alertname: LdpGatewayOverloaded
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, instance: bad }
            exp_annotations: { summary: bad is short of CPU }

  # increase() cannot see a series' first value, so the gateway serves a 0 before the first cost.
  - name: spending, in the first task too, and not for what was spent before a restart
    interval: 1m
    input_series:
      - { series: 'ldp_gateway_cost_usd_total{instance="bad",delegate="coder"}', values: 0x49 15x10 }
      - { series: 'ldp_gateway_cost_usd_total{instance="bad",delegate="writer"}', values: 0x49 10x10 }
      - { series: 'ldp_gateway_cost_usd_total{instance="restarted",delegate="coder"}', values: 500x49 0 5x9 }
    alert_rule_test:
      - alertname: LdpGatewaySpending
        eval_time: 1h
        exp_alerts:
          - exp_labels: { severity: warning, instance: bad }
            exp_annotations: { summary: "Delegates reported 25 USD in an hour; see `ldp-gateway usage`" }
