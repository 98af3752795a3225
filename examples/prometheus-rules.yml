# Prometheus rules for `ctingest follow --listen` or `--metrics`.
groups:
  - name: ctingest
    rules:
      - alert: FollowerDown
        expr: up{job="ctingest"} == 0
        for: 5m
      # Under --listen the server answers, even if the follower hangs.
      - alert: FollowerSilent
        expr: ctingest_follower_up == 0
        for: 5m
      - alert: ServerFailing
        expr: ctingest_serve_up == 0 or increase(ctingest_serve_restarts_total[10m]) > 2
        for: 5m
      - alert: StorageFailing
        expr: increase(ctingest_storage_errors_total[5m]) > 0
        for: 10m
      - alert: DiskFilling
        expr: ctingest_disk_full_seconds < 7 * 86400
        for: 1h
      - alert: LogStopped
        expr: ctingest_log_stopped == 1
      - alert: LogSilent
        expr: time() - ctingest_last_head_timestamp_seconds > 3600
        for: 5m
      - alert: HeadStale
        expr: ctingest_head_stale == 1
        for: 15m
      # New entries come first, so an overloaded follower has growing gaps and no lag.
      - alert: Overloaded
        expr: ctingest_missing_entries > 10000 and deriv(ctingest_missing_entries[15m]) > 0
        for: 30m
      - alert: FallingBehind
        expr: ctingest_lag_entries > 100000
        for: 30m
      - alert: GapsNotClosing
        expr: ctingest_missing_entries > 0 and delta(ctingest_missing_entries[1h]) >= 0
        for: 6h
      - alert: ReplicaDown
        expr: ctingest_replica_up == 0
        for: 10m
      - alert: ConsumerFailing
        expr: ctingest_consumer_up == 0
        for: 1h
      # Send these by another route than ctingest's own channels.
      - alert: WatcherFailing
        expr: ctingest_watch_up == 0
        for: 5m
      - alert: WatcherBehind
        expr: ctingest_watch_lag_entries > 100000
        for: 30m
      - alert: ChannelFailing
        expr: ctingest_channel_up == 0
        for: 10m
      # A channel that refuses only some alerts is up after each of the others.
      - alert: AlertsWaiting
        expr: ctingest_channel_waiting_alerts > 0
        for: 30m
      - alert: CatalogDown
        expr: ctingest_catalog_up == 0
        for: 2m
      - alert: MirrorBehind
        expr: ctingest_mirror_lag_seconds > 60
        for: 2m
      - alert: MirrorStuck
        expr: ctingest_mirror_dead_letters + ctingest_mirror_conflicts > 0
