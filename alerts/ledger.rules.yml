# wattledger's recording rules, written by `wattledger export`; docs/rules.md explains them.
# Names that begin with `wattledger:` are private.
groups:
  - name: wattledger-ledger
    interval: 1m
    rules:
      # Each epoch's meters: its kWh, their idle part, their modelled part and, where the collector has
      # priced late minutes itself, its grams. `topk` keeps the newer row after `instance` has changed.
      - record: wattledger:reading
        expr: |
          label_replace(max by (cluster, scheduler, job_id, job_name, team, user, grid_zone, node, epoch, meter) (label_replace(label_replace(label_replace(label_replace(topk by (epoch, meter) (1,
            label_replace(
              sum without (component, share) (last_over_time(wattledger_job_energy_joules_total{scheduler="dataflow"}[5m]))
              * on (job, instance, cluster, node, exported_node, epoch) group_left ()
                max by (job, instance, cluster, node, exported_node, epoch) (last_over_time(wattledger_job_mean_intensity_grams_per_kwh[5m]))
              * on (job, instance, cluster, node, exported_node) group_left () max by (job, instance, cluster, node, exported_node) (last_over_time(wattledger_pue[5m])),
              "meter", "grams", "", "")
            or on (meter) label_replace(sum without (component, share) (
              last_over_time(wattledger_job_energy_joules_total[5m])
              and on (job, instance, cluster, node, exported_node, component) (
                last_over_time(wattledger_device_energy_joules_total{method="modelled"}[5m])
                unless on (job, instance, cluster, node, exported_node, component) changes(wattledger_device_energy_joules_total{method!="modelled"}[5m]) > 0
              )
            ), "meter", "modelled_kwh", "", "")
            or on (meter) label_replace(sum without (component, share) (
              last_over_time(wattledger_job_energy_joules_total{share="idle"}[5m])
            ), "meter", "idle_kwh", "", "")
            or on (meter) label_replace(sum without (component, share) (
              last_over_time(wattledger_job_energy_joules_total[5m])
            ), "meter", "kwh", "", "")
          ),
            "cluster", "$1", "exported_cluster", "(.+)"), "node", "$1", "exported_node", "(.+)"),
            "team", "$1", "exported_team", "(.+)"), "user", "$1", "exported_user", "(.+)")) / 3.6e6, "account", "$1", "meter", "(.+)")

      # A gauge that names only its node holds for all of that node's jobs.
      - record: wattledger:pue
        expr: |
          max by (cluster, node, grid_zone) (label_replace(label_replace(label_replace(label_replace(last_over_time(wattledger_pue[5m]),
            "cluster", "$1", "exported_cluster", "(.+)"), "node", "$1", "exported_node", "(.+)"),
            "team", "$1", "exported_team", "(.+)"), "user", "$1", "exported_user", "(.+)"))
          or max by (cluster, node, grid_zone) (wattledger:reading{meter="kwh"}) ^ 0 * on (node) group_left () max by (node) (max by (cluster, node, grid_zone) (label_replace(label_replace(label_replace(label_replace(last_over_time(wattledger_pue[5m]),
            "cluster", "$1", "exported_cluster", "(.+)"), "node", "$1", "exported_node", "(.+)"),
            "team", "$1", "exported_team", "(.+)"), "user", "$1", "exported_user", "(.+)")))

      # Grams per metered kWh when there is no live intensity.
      - record: wattledger:default_price
        expr: |
          wattledger:pue * on (cluster, node, grid_zone) group_left (basis) topk by (cluster, node, grid_zone) (1, label_replace(label_replace(
            label_replace(label_replace(label_replace(label_replace(last_over_time(wattledger_grid_default_grams_per_kwh[5m]),
              "cluster", "$1", "exported_cluster", "(.+)"), "node", "$1", "exported_node", "(.+)"),
              "team", "$1", "exported_team", "(.+)"), "user", "$1", "exported_user", "(.+)"),
            "basis", "yearly", "", ""), "basis", "$1", "origin", "(.+)"))
          or on (cluster, node, grid_zone) wattledger:pue * on (node) group_left (basis) topk by (node) (1, label_replace(label_replace(
            label_replace(label_replace(label_replace(label_replace(last_over_time(wattledger_grid_default_grams_per_kwh[5m]),
              "cluster", "$1", "exported_cluster", "(.+)"), "node", "$1", "exported_node", "(.+)"),
              "team", "$1", "exported_team", "(.+)"), "user", "$1", "exported_user", "(.+)"),
            "basis", "yearly", "", ""), "basis", "$1", "origin", "(.+)"))

      # The price in force.
      - record: wattledger:price
        labels: {account: grams}
        expr: |
          label_replace(
            wattledger:pue
            * on (grid_zone) group_left () max by (grid_zone) (
              # Just after an outage, most of what is booked was used during it: take its mean.
              (wattledger_grid_intensity_integral_total - last_over_time(wattledger_grid_intensity_integral_total[6h] offset 2m))
              / (wattledger_grid_covered_seconds_total - last_over_time(wattledger_grid_covered_seconds_total[6h] offset 2m) > 300)
              or on (grid_zone) wattledger_grid_intensity_grams_per_kwh
              # The last value stands in for a collector that is away, not for one that has withdrawn it.
              or on (grid_zone) last_over_time(wattledger_grid_intensity_grams_per_kwh[2h])
                unless on (grid_zone) last_over_time(wattledger_grid_intensity_age_seconds[2h]) > 7200
            ), "basis", "live", "", "")
          or on (cluster, node, grid_zone) wattledger:default_price

      # How the grams of late minutes divide between a live intensity and the default one.
      - record: wattledger:late_posting
        expr: |
          label_replace(
            wattledger:reading{meter="grams"} ^ 0
            * on (job_id) group_left () max by (job_id) (
              last_over_time(wattledger_dataflow_live_intensity_ratio[5m]) or wattledger:reading{meter="grams"} * 0) > 0, "basis", "live", "", "")
          or wattledger:reading{meter="grams"} ^ 0
            * on (cluster, node, grid_zone) group_left (basis) topk by (cluster, node, grid_zone) (1, wattledger:default_price) ^ 0
            * on (job_id) group_left () (1 - max by (job_id) (
              last_over_time(wattledger_dataflow_live_intensity_ratio[5m]) or wattledger:reading{meter="grams"} * 0)) > 0

      # The books. One evaluation stores how far each meter has been read and every sum that depends on
      # that, so a missed, late or failed evaluation only delays a booking. Never split this rule.
      - record: wattledger:ledger
        expr: |
          (last_over_time(wattledger:ledger{book="opened"}[6h])
            or on () label_replace(vector(time()), "book", "opened", "", ""))
          or on (book) label_replace(wattledger:reading and on (cluster, node, grid_zone) wattledger:price, "book", "seen", "", "")
          or on (book) sum by (cluster, scheduler, job_id, job_name, team, user, grid_zone, book, account, basis) (
            # The balances so far, of which a job's end when its counters have gone...
            last_over_time(wattledger:ledger{book="group"}[6h])
            or on (book) last_over_time(wattledger:ledger{book="job"}[6h])
              and on (cluster, scheduler, job_id) wattledger:reading{meter="kwh"}
            # ...plus each meter's growth since its watermark...
            or on (meter) clamp_min(
              max by (epoch, meter) (wattledger:reading and on (cluster, node, grid_zone) wattledger:price)
              - on (epoch, meter) (
                # A node that has just fallen back on a model has modelled nothing yet.
                max by (epoch, meter) (
                  wattledger:reading{meter="modelled_kwh"} and on (epoch) wattledger:ledger{book="seen", meter="kwh"}
                  unless on (epoch) wattledger:ledger{book="seen", meter="modelled_kwh"}
                )
                or max by (epoch, meter) (last_over_time(wattledger:ledger{book="seen"}[6h]))
                # With no watermark, a young epoch counts from zero and an older one from here.
                or max by (epoch, meter) (wattledger:reading)
                  * on (epoch) group_left () (max by (epoch) (last_over_time(wattledger_job_start_time_seconds[5m])) <= bool scalar(clamp_min((last_over_time(wattledger:ledger{book="opened"}[6h])
                    or on () label_replace(vector(time()), "book", "opened", "", "")) - 180, time() - 21600 + 180)))
              ), 0)
            # ...posted to its job and its group.
            * on (epoch, meter) group_right () (
              label_replace(
                wattledger:reading{meter!="grams"} ^ 0
                or on (basis) (
                  wattledger:late_posting
                  or on (epoch) wattledger:reading{meter="kwh"} ^ 0 * on (cluster, node, grid_zone) group_left (account, basis) topk by (cluster, node, grid_zone) (1, wattledger:price)
                ),
                "book", "job", "", "")
              or on (book) label_replace(max by (cluster, scheduler, team, user, grid_zone, epoch, meter, account, basis) (
                wattledger:reading{meter!="grams"} ^ 0
                or on (basis) (
                  wattledger:late_posting
                  or on (epoch) wattledger:reading{meter="kwh"} ^ 0 * on (cluster, node, grid_zone) group_left (account, basis) topk by (cluster, node, grid_zone) (1, wattledger:price)
                )
              ), "book", "group", "", "")
            )
          )

      # When each book began. A job's id can return after its book has ended; this tells the two apart.
      - record: wattledger:started
        expr: |
          min_over_time(wattledger:started[6h]) and on (cluster, scheduler, job_id, job_name, team, user, grid_zone, book) wattledger:ledger{book=~"job|group", account="kwh"}
          or label_replace(
            floor(min by (cluster, scheduler, job_id, job_name, team, user, grid_zone) (wattledger:ledger{book="seen", meter="kwh"} ^ 0 * on (epoch) group_left () max by (epoch) (last_over_time(wattledger_job_start_time_seconds[5m])))) > scalar(clamp_min((last_over_time(wattledger:ledger{book="opened"}[6h])
              or on () label_replace(vector(time()), "book", "opened", "", "")) - 180, time() - 21600 + 180)),
            "book", "job", "", "")
          or max by (cluster, scheduler, job_id, job_name, team, user, grid_zone, book) (wattledger:ledger{book=~"job|group", account="kwh"}) ^ 0 * scalar(floor(vector(time())))

      # A job's opening balance: what its counters show beyond its book. It never falls.
      - record: wattledger:opening
        expr: |
          max by (cluster, scheduler, job_id, job_name, team, user, grid_zone) (
            sum by (cluster, scheduler, job_id, job_name, team, user, grid_zone) (wattledger:ledger{book="seen", meter="kwh"}) - on (cluster, scheduler, job_id, job_name, team, user, grid_zone) wattledger:ledger{book="job", account="kwh"} > 1e-6
            or on (book) last_over_time(wattledger:opening[6h]) * on (cluster, scheduler, job_id, job_name, team, user, grid_zone) group_left (book) wattledger:started{book="job"} ^ 0
          )

      # The public names. First, every account of every job and group; no series of these two restarts.
      - record: job:wattledger_booked:total
        expr: |
          (
            label_replace(wattledger:opening, "account", "opening_kwh", "", "")
            or on (account) label_replace(wattledger:opening * on (cluster, scheduler, job_id, job_name, team, user, grid_zone) avg by (cluster, scheduler, job_id, job_name, team, user, grid_zone) (
              (wattledger:reading{meter="kwh"} and on (job_id) wattledger:opening) ^ 0 * on (cluster, node, grid_zone) group_left () max by (cluster, node, grid_zone) (wattledger:default_price)
            ), "account", "opening_grams", "", "")
            or on (account) label_replace(wattledger:started{book="job"} - on (cluster, scheduler, job_id, job_name, team, user, grid_zone) min by (cluster, scheduler, job_id, job_name, team, user, grid_zone) (
              (wattledger:reading{meter="kwh"} and on (job_id) wattledger:opening) ^ 0 * on (epoch) group_left () max by (epoch) (last_over_time(wattledger_job_start_time_seconds[5m]))
            ) > 1, "account", "opening_seconds", "", "")
            or on (account) label_replace(max by (cluster, scheduler, job_id, job_name, team, user, grid_zone) (
              wattledger:ledger{book="seen", meter="kwh"} ^ 0 * on (epoch) group_left () max by (epoch) (
                last_over_time(wattledger_job_start_time_seconds[5m])
                + last_over_time(wattledger_job_duration_seconds[5m])
              )
            ) - on (cluster, scheduler, job_id, job_name, team, user, grid_zone) wattledger:started{book="job"} >= 0, "account", "seconds", "", "")
            or on (account) wattledger:ledger{book="job"}
          )
          * on (cluster, scheduler, job_id, job_name, team, user, grid_zone) group_left (started, book) count_values without (book) ("started", wattledger:started{book="job"})
      - record: group:wattledger_booked:total
        expr: |
          wattledger:ledger{book="group"}
          * on (cluster, scheduler, team, user, grid_zone) group_left (started, book) count_values without (book) ("started", wattledger:started{book="group"})
      # A longer memory would add a `kept` copy of these two here.

      - record: job:wattledger_energy_kwh:total
        expr: sum by (cluster, scheduler, job_id, job_name, team, user, grid_zone) (job:wattledger_booked:total{account=~"kwh|opening_kwh"})
      - record: job:wattledger_carbon_grams:total
        expr: sum by (cluster, scheduler, job_id, job_name, team, user, grid_zone) (job:wattledger_booked:total{account=~"grams|opening_grams"})
      - record: team:wattledger_energy_kwh:total
        expr: sum by (team) (wattledger:ledger{book="group", account="kwh"})
      - record: team:wattledger_carbon_grams:total
        expr: sum by (team) (wattledger:ledger{book="group", account="grams"})
      - record: user:wattledger_energy_kwh:total
        expr: sum by (team, user) (wattledger:ledger{book="group", account="kwh"})
      - record: user:wattledger_carbon_grams:total
        expr: sum by (team, user) (wattledger:ledger{book="group", account="grams"})
      - record: top:wattledger_carbon_grams:total
        expr: topk by (team) (10, job:wattledger_carbon_grams:total{scheduler!="node"})

      - record: job:wattledger_power_watts:rate
        expr: |
          sum by (cluster, scheduler, job_id, job_name, team, user, grid_zone) (rate(wattledger:reading{meter="kwh", scheduler!="dataflow"}[3m])
            or on (scheduler) topk by (job_id) (1, wattledger:reading{meter="kwh", scheduler="dataflow"}) ^ 0
              * on (job_id) group_left () max by (job_id) (wattledger_dataflow_power_watts) / 3.6e6) * 3.6e6
      - record: job:wattledger_carbon_grams:rate
        expr: |
          sum by (cluster, scheduler, job_id, job_name, team, user, grid_zone) ((rate(wattledger:reading{meter="kwh", scheduler!="dataflow"}[3m])
            or on (scheduler) topk by (job_id) (1, wattledger:reading{meter="kwh", scheduler="dataflow"}) ^ 0
              * on (job_id) group_left () max by (job_id) (wattledger_dataflow_power_watts) / 3.6e6) * on (cluster, node, grid_zone) group_left () topk by (cluster, node, grid_zone) (1, wattledger:price))
      - record: group:wattledger_power_watts:rate
        expr: sum by (cluster, scheduler, team, user, grid_zone) (job:wattledger_power_watts:rate)
      - record: group:wattledger_carbon_grams:rate
        expr: sum by (cluster, scheduler, team, user, grid_zone) (job:wattledger_carbon_grams:rate)

      - record: zone:wattledger_intensity_grams_per_kwh:avg
        expr: |
          avg by (grid_zone, basis) (wattledger:price / on (cluster, node, grid_zone) group_left () wattledger:pue)
      - record: zone:wattledger_pue:avg
        expr: avg by (cluster, grid_zone) (wattledger:pue)
      - record: zone:wattledger_price_per_kwh:avg
        expr: |
          avg by (cluster, grid_zone, currency) (wattledger:pue
            * on (cluster, node) group_left (currency) topk by (cluster, node) (1,
              label_replace(label_replace(label_replace(label_replace(last_over_time(wattledger_price_per_kwh[5m]),
                "cluster", "$1", "exported_cluster", "(.+)"), "node", "$1", "exported_node", "(.+)"),
                "team", "$1", "exported_team", "(.+)"), "user", "$1", "exported_user", "(.+)")))
      - record: site:wattledger_opened_time_seconds:max
        expr: max(wattledger:ledger{book="opened"})
      - record: team:wattledger_gap_kwh:increase1h
        expr: |
          sum by (team) (
            wattledger:opening - last_over_time(wattledger:opening[6h] offset 1h) or wattledger:opening
          ) > 1e-3

      # Readings that each node has lost. A machine that boots or sleeps runs no jobs. The counter appears
      # with its first gap, so the zero tells a new gap from the old ones of a node that is new to us.
      - record: wattledger:gap_seconds
        expr: |
          sum by (cluster, node) (max by (cluster, node, reason) (
            label_replace(label_replace(label_replace(label_replace(last_over_time(wattledger_gap_seconds_total{reason!~"reboot|suspend"}[5m]),
              "cluster", "$1", "exported_cluster", "(.+)"), "node", "$1", "exported_node", "(.+)"),
              "team", "$1", "exported_team", "(.+)"), "user", "$1", "exported_user", "(.+)")))
          or max by (cluster, node) (wattledger:pue) * 0
      # Each of the node's jobs is short of that time. A restart costs less than a minute.
      - record: job:wattledger_gap_seconds:increase
        expr: |
          max by (cluster, scheduler, job_id, job_name, team, user, grid_zone) (wattledger:reading{meter="kwh"} ^ 0 * on (cluster, node) group_left () (
            wattledger:gap_seconds - last_over_time(wattledger:gap_seconds[6h] offset 1s) > 60))

  # Sparse copies, for ranges of weeks.
  - name: wattledger-copies
    interval: 1h
    rules:
      # Each job's latest figures, once: `==` finds those that have been copied already.
      - record: job:wattledger_booked:hourly
        expr: |
          last_over_time(job:wattledger_booked:total[6h])
          unless last_over_time(job:wattledger_booked:total[6h]) == last_over_time(job:wattledger_booked:hourly[6h])
      - record: group:wattledger_booked:hourly
        expr: last_over_time(group:wattledger_booked:total[6h])
      - record: top:wattledger_carbon_grams:hourly
        expr: topk by (team) (10, max_over_time(top:wattledger_carbon_grams:total[1h]))

      # Books older than a day, and when they began: what a range needs if its start is no longer stored.
      - record: job:wattledger_booked:aged
        expr: |
          job:wattledger_booked:total and on (cluster, scheduler, job_id, job_name, team, user, grid_zone) wattledger:started{book="job"} < time() - 86400
          or label_replace(
            count_values without (book) ("started", wattledger:started{book="job"} < time() - 86400)
            * on (cluster, scheduler, job_id, job_name, team, user, grid_zone) group_left () wattledger:started{book="job"}, "account", "start_seconds", "", "")
      - record: group:wattledger_booked:aged
        expr: |
          group:wattledger_booked:total and on (cluster, scheduler, team, user, grid_zone) wattledger:started{book="group"} < time() - 86400
          or label_replace(
            count_values without (book) ("started", wattledger:started{book="group"} < time() - 86400)
            * on (cluster, scheduler, team, user, grid_zone) group_left () wattledger:started{book="group"}, "account", "start_seconds", "", "")
