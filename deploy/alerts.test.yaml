# promtool test rules deploy/alerts.test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a healthy pair, with a role that its driver lacks and waits that are normal
    interval: 1m
    input_series:
      - {series: 'outrigger_leader{job="j",instance="a",role="resizer"}', values: 1x30 0x30}
      - {series: 'outrigger_leader{job="j",instance="b",role="resizer"}', values: 0x32 1x28}
      - {series: 'outrigger_leader{job="j",instance="a",role="attacher"}', values: 0x60}
      - {series: 'outrigger_role_paused{job="j",instance="b",role="resizer",reason="standby"}', values: 1x60}
      - {series: 'outrigger_role_paused{job="j",instance="a",role="attacher",reason="unsupported"}', values: 1x60}
      - {series: 'outrigger_oldest_waiting_seconds{job="j",role="resizer",reason="kubelet"}', values: 0+60x60}
      - {series: 'csi_sidecar_operations_seconds_count{job="j",method_name="m",grpc_status_code="OK"}', values: 0+9x60}
      - {series: 'csi_sidecar_operations_seconds_count{job="j",method_name="m",grpc_status_code="Aborted"}', values: 0+1x60}
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 60m, exp_samples: []}

  - name: each fault
    interval: 1m
    input_series:
      - {series: 'outrigger_role_paused{job="gone",role="resizer",reason="standby"}', values: 0x10 stale}
      - {series: 'outrigger_leader{job="j",instance="a",role="resizer"}', values: 0x60}
      - {series: 'outrigger_role_paused{job="j",instance="a",role="resizer",reason="driver"}', values: 1x60}
      - {series: 'outrigger_api_trouble{job="j",cause="permission",resource="pods",verb="list"}', values: 1x60}
      - {series: 'outrigger_oldest_waiting_seconds{job="j",role="attacher",reason="retry"}', values: 0+60x60}
      - {series: 'outrigger_waiting_objects{job="j",role="provisioner",reason="parked"}', values: 1x60}
      - {series: 'csi_sidecar_operations_seconds_count{job="j",method_name="m",grpc_status_code="Internal"}', values: 0+1x60}
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="OutriggerDown",job="gone"}', value: 1}
          - {labels: '{alertname="OutriggerNoLeader",job="j"}', value: 1}
          - {labels: '{alertname="OutriggerRolePaused",job="j"}', value: 1}
          - {labels: '{alertname="OutriggerApiTrouble",job="j"}', value: 1}
          - {labels: '{alertname="OutriggerObjectsStuck",job="j"}', value: 1}
          - {labels: '{alertname="OutriggerVolumeMayHaveLeaked",job="j"}', value: 1}
          - {labels: '{alertname="OutriggerDriverFailing",job="j"}', value: 1}
    alert_rule_test:
      - alertname: OutriggerObjectsStuck
        eval_time: 40m
        exp_alerts:
          - exp_labels: {job: j, role: attacher, reason: retry, severity: warning}
            exp_annotations:
              summary: "An object has waited over 30 minutes in the attacher: retry"
              description: "`outrigger explain -A` lists what is stuck, and who must act."
