# Every node reports the same pgcast_status_ gauges, so those rules take the max or the min.
groups:
  - name: pgcast
    rules:
      - alert: PgcastNodeDown
        expr: up{job="pgcast"} == 0
        for: 2m
        labels: { severity: page }
        annotations: { summary: "{{ $labels.instance }} does not answer." }

      - alert: PgcastLagging
        expr: pgcast_lag_seconds > 5
        for: 2m
        labels: { severity: page }
        annotations: { summary: "{{ $labels.instance }} is behind the database, or cannot read it. Look at its log." }

      - alert: PgcastSlowDelivery
        expr: histogram_quantile(0.99, sum by (le) (rate(pgcast_latency_seconds_bucket[5m]))) > 1
        for: 10m
        labels: { severity: ticket }
        annotations: { summary: "Messages take over a second. Look for long transactions that send, and at load." }

      - alert: PgcastDroppingSubscribers
        expr: sum by (reason) (rate(pgcast_drops_total{reason!="silent"}[5m])) > 1
        for: 10m
        labels: { severity: ticket }
        annotations: { summary: "Subscribers are being cut off ({{ $labels.reason }})." }

      - alert: PgcastBusDropping
        expr: sum by (instance, reason) (increase(pgcast_bus_drops_total[15m])) > 0
        labels: { severity: ticket }
        annotations: { summary: "Broadcasts between {{ $labels.instance }} and other nodes were dropped ({{ $labels.reason }})." }

      - alert: PgcastNodesCannotHearEachOther
        expr: pgcast_bus_unheard_nodes > 0
        for: 1m
        labels: { severity: page }
        annotations: { summary: "{{ $labels.instance }} gets no broadcasts or presence from a running node. Check NATS and PGCAST_NATS_URL." }

      - alert: PgcastRefusingForLoad
        expr: sum by (code) (rate(pgcast_refusals_total{code=~"ServerBusy|UnableToConnectToProject|ConnectionRateLimitReached|JwtKeysUnavailable"}[5m])) > 0.1
        for: 5m
        labels: { severity: page }
        annotations: { summary: "Clients are refused through no fault of theirs ({{ $labels.code }})." }

      - alert: PgcastStatusUnreadable
        expr: max(pgcast_status_up) == 0
        for: 5m
        labels: { severity: ticket }
        annotations: { summary: "No node can read realtime.status, so the alerts on it are blind." }

      - alert: PgcastPaused
        expr: max(pgcast_status_paused) == 1
        for: 15m
        labels: { severity: ticket }
        annotations: { summary: "All sending is paused. realtime.unpause() ends that." }

      - alert: PgcastUpkeepStuck
        expr: min(pgcast_status_partitions_ahead) == 0 or max(pgcast_status_retention_overdue) == 1
        for: 1h
        labels: { severity: ticket }
        annotations: { summary: "Partitions are not being added or removed. Run pgcast doctor." }

      - alert: PgcastNotifyQueueFilling
        expr: max(pgcast_status_notify_queue_ratio) > 0.1
        for: 10m
        labels: { severity: page }
        annotations: { summary: "A listener is idle in a transaction. Commits that notify fail once the queue is full." }

      - alert: PgcastWebhooksBehind
        expr: max(pgcast_status_webhook_overdue_seconds) > 300 or max(pgcast_status_webhook_enqueue_lag_seconds) > 300
        for: 5m
        labels: { severity: ticket }
        annotations: { summary: "Webhooks are over five minutes behind. See realtime.webhook_stats." }

      - alert: PgcastWebhookDeadLetters
        expr: sum(increase(pgcast_webhook_attempts_total{outcome="dead"}[15m])) > 0
        labels: { severity: ticket }
        annotations: { summary: "Deliveries ran out of retries. See realtime.webhook_dead_letters." }

      - alert: PgcastWebhookDisabled
        expr: max(pgcast_status_webhooks_disabled) > 0
        for: 5m
        labels: { severity: ticket }
        annotations: { summary: "An endpoint answered 410. Resume its webhook or remove it." }

      - alert: PgcastWebhooksHeld
        expr: max(pgcast_status_webhooks_held) > 0
        labels: { severity: page }
        annotations: { summary: "Webhooks are held, because the database looks like a copy. If it should send them, run realtime.release_webhook_hold()." }

      - alert: PgcastPanics
        expr: sum(increase(pgcast_panics_total[15m])) > 0 or sum(pgcast_panics_total unless pgcast_panics_total offset 15m) > 0
        labels: { severity: ticket }
        annotations: { summary: "A node recovered from a bug. Its log has the stack." }

      - alert: PgcastWebhookDeliveriesExpired
        expr: max(delta(pgcast_status_webhook_expired[1h])) > 0
        labels: { severity: ticket }
        annotations: { summary: "Deliveries reached webhook_retention unsent, and are gone." }
