# Alert rules for a Prometheus job named cuzk that scrapes the address in metrics_listen.
groups:
  - name: cuzk
    rules:
      - alert: CuzkDown
        expr: up{job="cuzk"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer. Curio has no other prover to fall back on."

      - alert: CuzkNotReady
        expr: cuzk_ready == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is not ready. Its status page, or /ready, says why."

      - alert: CuzkCannotWin
        expr: >
          max(cuzk_post_ready{proof_kind="winning_post"}) == 0
          and max(max_over_time(cuzk_post_ready{proof_kind="winning_post"}[7d])) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No host can prove a WinningPoSt any more, so a block would be lost."

      - alert: CuzkNoWindowPost
        expr: time() - max(cuzk_last_success_timestamp_seconds{proof_kind="window_post"}) > 25 * 3600
        labels: {severity: critical}
        annotations:
          summary: "No WindowPoSt was proved for a whole proving period. Do the requests still arrive?"

      - alert: CuzkPostFailed
        expr: increase(cuzk_proofs_failed{proof_kind=~"window_post|winning_post"}[30m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "A {{ $labels.proof_kind }} failed. `cuzk history` has the cause; `cuzk replay JOB` tests a fix."

      - alert: CuzkWinningPostSlow
        expr: >
          increase(cuzk_proof_duration_seconds_count{proof_kind="winning_post"}[1h])
          > ignoring (le) increase(cuzk_proof_duration_seconds_bucket{proof_kind="winning_post", le=~"5(\\.0)?"}[1h])
        labels: {severity: critical}
        annotations:
          summary: "A WinningPoSt took more than 5 s of its 30 s epoch."

      - alert: CuzkStalled
        expr: >
          min_over_time((cuzk_queue_depth + cuzk_running_jobs)[15m:1m]) > 0
          and increase(cuzk_proofs_completed_total[15m]) == 0
          and cuzk_uptime_seconds > 900
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has had jobs for 15 minutes and has finished none."

      - alert: CuzkTestKey
        expr: increase(cuzk_test_key_proofs_total[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: "Proofs are being made with a test key. The network rejects them."

      - alert: CuzkVerificationFailed
        expr: increase(cuzk_verification_failures_total[6h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A {{ $labels.proof_kind }} partition did not verify. Suspect the card, the memory or the key."

      - alert: CuzkCpuFallback
        expr: increase(cuzk_cpu_fallbacks_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A {{ $labels.proof_kind }} job went to the CPU. Look for what else uses the card's memory."

      - alert: CuzkSealingFailed
        expr: increase(cuzk_proofs_failed{proof_kind=~"porep_c2|snap_update"}[1h]) > 2
        labels: {severity: warning}
        annotations:
          summary: "Several {{ $labels.proof_kind }} jobs failed within an hour."

      - alert: CuzkQueueFull
        expr: increase(cuzk_requests_rejected_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.proof_kind }} requests found the queue full. Lower Curio's MaxPending, or raise max_queued_jobs."

      - alert: CuzkLedgerUnwritable
        expr: increase(cuzk_unrecorded_runs_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Runs could not be recorded. Look at the disk and the database."

      - alert: CuzkIncident
        expr: increase(cuzk_incidents_total{kind=~"crash|ledger_failed|deadline_.*|disk_low|key_.*|undelivered|file_rejected"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.kind }} on {{ $labels.instance }}. `cuzk incidents` says more."

      - alert: CuzkBacklogLate
        expr: max(cuzk_late_jobs) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} jobs are forecast to miss their deadlines. `cuzk status` names them."

      - alert: CuzkCardMemoryErrors
        expr: increase(cuzk_gpu_memory_errors_total{kind="uncorrected"}[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: "Card {{ $labels.gpu }} of {{ $labels.instance }} has memory errors that ECC could not correct."

      # A sector runs a card at its power limit, so that reason is left out.
      - alert: CuzkCardThrottled
        expr: avg_over_time(cuzk_gpu_throttled{reason!="power"}[15m]) > 0.25
        labels: {severity: warning}
        annotations:
          summary: "Card {{ $labels.gpu }} of {{ $labels.instance }} is slowed by its {{ $labels.reason }}. Look at its cooling and its power supply."
