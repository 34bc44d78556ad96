# Every selector holds the same matcher on `run`, which the Helm chart narrows to its own release.
# Rules add up by run, because a restarted service comes back as another instance.
groups:
  - name: paceline
    rules:
      - alert: PacelineRunStalled
        expr: |
          sum by (run) (rate(paceline_learner_steps_total{run=~".+"}[5m])) == 0
          unless on (run) paceline_learner_paused{run=~".+"} == 1
        for: 30m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.run }} has finished no step for 30 minutes"
          description: The learner's /status says which phase it is in. If it waits, read the replicas' logs.

      - alert: PacelineNoReplicas
        expr: max by (run) (paceline_learner_replicas{run=~".+"}) == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.run }} has had no rollout replica for 10 minutes"
          description: See whether the replicas have started and can reach Redis. The learner gives up after an hour.

      - alert: PacelineNoLearner
        expr: |
          count by (run) (paceline_rollout_slots{run=~".+"})
          unless on (run) paceline_learner_steps_total{run=~".+"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.run }} has had replicas but no learner for 15 minutes"
          description: The run has finished, failed or not been scheduled, and its replicas are idle.

      - alert: PacelineSamplerGapGrowing
        # Rounding alone leaves a gap, of a size that depends on the model, so it is compared with its own past.
        expr: |
          max by (run) (avg_over_time(paceline_learner_sampler_gap{run=~".+"}[15m])) > 0.05
          > 2 * min_over_time(max by (run) (avg_over_time(paceline_learner_sampler_gap{run=~".+"}[15m]))[12h:5m])
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.run }}: the gap between the sampler's and the learner's log-probs has doubled"
          description: Training is drifting off-policy. Lower max_lag or optimizer.lr.

      - alert: PacelineVerifierFailing
        expr: |
          sum by (run, verifier) (rate(paceline_reward_grades_total{run=~".+", outcome="failed"}[5m]))
          / sum by (run, verifier) (rate(paceline_reward_grades_total{run=~".+"}[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.run }}: {{ $labels.verifier }} fails on over 5% of answers"
          description: Such answers are left out of training. The learner's log has the cause.

      - alert: PacelineAllGroupsFlat
        expr: |
          min by (run) (paceline_learner_flat_groups_ratio{run=~".+"}) == 1
          unless on (run) paceline_learner_paused{run=~".+"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.run }} has had nothing to learn from for 10 minutes"
          description: Each group's answers all score the same. The prompts may be too hard or too easy.

      - alert: PacelineUpdatesSkipped
        expr: sum by (run) (increase(paceline_learner_skipped_updates_total{run=~".+"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.run }} has skipped an update"
          description: Its loss or gradient was not finite. If that goes on, lower optimizer.lr.

      - alert: PacelineCheckpointFailed
        expr: sum by (run) (increase(paceline_learner_failed_checkpoints_total{run=~".+"}[1h])) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.run }} could not save a checkpoint"
          description: A crash would now go back to an older one. See whether the run folder's disk is full.
