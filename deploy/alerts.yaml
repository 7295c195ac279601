# Prometheus rules. Under the Prometheus Operator, put `groups` in a PrometheusRule's spec.
# They expect the replicas of one controller to share their `namespace` and `job` labels.
groups:
  - name: outrigger
    rules:
      - alert: OutriggerDown
        expr: |
          max by (namespace, job) (max_over_time(outrigger_role_paused[1h]))
          unless on (namespace, job) outrigger_role_paused
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No replica of {{ $labels.job }} answers"
          description: Look at the controller's pods. This ends by itself an hour after the last was seen.

      - alert: OutriggerNoLeader
        expr: |
          max by (namespace, job, role) (outrigger_leader) == 0
          unless on (namespace, job, role) outrigger_role_paused{reason="unsupported"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No replica of {{ $labels.job }} leads the {{ $labels.role }}"
          description: "`outrigger doctor` in one of its pods shows who holds the Lease."

      - alert: OutriggerRolePaused
        expr: |
          max by (namespace, job, instance, role, reason) (
            outrigger_role_paused{reason=~"driver|permission|api"}
          ) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.role }} of {{ $labels.instance }} is paused: {{ $labels.reason }}"
          description: "`outrigger doctor` in that pod gives the cause and the fix."

      - alert: OutriggerApiTrouble
        expr: max by (namespace, job, cause, resource) (outrigger_api_trouble) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} has API trouble: {{ $labels.cause }} {{ $labels.resource }}"
          description: The log has the error, and for a permission the rule to add.

      - alert: OutriggerObjectsStuck
        expr: |
          max by (namespace, job, role, reason) (
            outrigger_oldest_waiting_seconds{
              reason=~"driver|retry|infeasible|invalid|volume|class|node|unavailable|journal|worker"
            }
          ) > 1800
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "An object has waited over 30 minutes in the {{ $labels.role }}: {{ $labels.reason }}"
          description: "`outrigger explain -A` lists what is stuck, and who must act."

      - alert: OutriggerVolumeMayHaveLeaked
        expr: max by (namespace, job) (outrigger_waiting_objects{reason="parked"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} may have made a volume that no claim will have"
          description: The log names the volume, and its entry in the provisioner's journal.

      - alert: OutriggerDriverFailing
        expr: |
          sum by (namespace, job, method_name) (
            rate(csi_sidecar_operations_seconds_count{grpc_status_code!="OK"}[15m])
          )
          / sum by (namespace, job, method_name) (rate(csi_sidecar_operations_seconds_count[15m]))
          > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Most calls of {{ $labels.method_name }} fail"
          description: Read the driver's log.
