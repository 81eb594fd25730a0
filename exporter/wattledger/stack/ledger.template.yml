# The source of the recording rules. This first document names pieces of PromQL, the second uses them as
# <NAME>, and rules.py adds the durations. Two idioms: `x ^ 0` is 1 with the labels of x, and `or on (label)`
# joins sets that differ in that label, for less work than a plain `or`.
JOB: cluster, scheduler, job_id, job_name, team, user, grid_zone
GROUP: cluster, scheduler, team, user, grid_zone
PLACE: cluster, node, grid_zone
TARGET: job, instance, cluster, node, exported_node
JOULES: wattledger_job_energy_joules_total
DEVICES: wattledger_device_energy_joules_total
INTEGRAL: wattledger_grid_intensity_integral_total
COVERED: wattledger_grid_covered_seconds_total

# Where a scrape adds a label that we have too, ours becomes exported_*. <OWN> x <LABELS> takes ours back.
OWN: label_replace(label_replace(label_replace(label_replace(
LABELS: |-
  ,
    "cluster", "$1", "exported_cluster", "(.+)"), "node", "$1", "exported_node", "(.+)"),
    "team", "$1", "exported_team", "(.+)"), "user", "$1", "exported_user", "(.+)")
PUES: max by (<PLACE>) (<OWN>last_over_time(wattledger_pue[<RECENT>])<LABELS>)
PUE: wattledger:pue
DEFAULTS: |-
  label_replace(label_replace(
    <OWN>last_over_time(wattledger_grid_default_grams_per_kwh[<RECENT>])<LABELS>,
    "basis", "yearly", "", ""), "basis", "$1", "origin", "(.+)")

# A ruler that writes no stale markers shows two prices for a while after the basis has changed.
PRICE: topk by (<PLACE>) (1, wattledger:price)
PRICED: wattledger:reading and on (<PLACE>) wattledger:price
KWH: wattledger:reading{meter="kwh"}
KWH_PER_SECOND: |-
  (rate(wattledger:reading{meter="kwh", scheduler!="dataflow"}[<RATE_WINDOW>])
    or on (scheduler) topk by (job_id) (1, wattledger:reading{meter="kwh", scheduler="dataflow"}) ^ 0
      * on (job_id) group_left () max by (job_id) (wattledger_dataflow_power_watts) / 3.6e6)
LIVE_RATIO: |-
  max by (job_id) (
    last_over_time(wattledger_dataflow_live_intensity_ratio[<RECENT>]) or wattledger:reading{meter="grams"} * 0)

# What one unit of growth on each meter adds to each account.
POSTINGS: |-
  wattledger:reading{meter!="grams"} ^ 0
  or on (basis) (
    wattledger:late_posting
    or on (epoch) <KWH> ^ 0 * on (<PLACE>) group_left (account, basis) <PRICE>
  )

# An epoch that was first scraped after YOUNG_SINCE has never been booked, unless it has a watermark.
FIRST_SCRAPED: max by (epoch) (last_over_time(wattledger_job_start_time_seconds[<RECENT>]))
OPENED: |-
  (last_over_time(wattledger:ledger{book="opened"}[<MEMORY>])
    or on () label_replace(vector(time()), "book", "opened", "", ""))
YOUNG_SINCE: scalar(clamp_min(<OPENED> - <GRACE_SECONDS>, time() - <MEMORY_SECONDS> + <GRACE_SECONDS>))

SEEN: wattledger:ledger{book="seen", meter="kwh"}
BOOKS: wattledger:ledger{book=~"job|group", account="kwh"}
OPENED_EPOCHS: (<KWH> and on (job_id) wattledger:opening) ^ 0
JOB_STARTED: wattledger:started{book="job"}
GROUP_STARTED: wattledger:started{book="group"}

KEPT: |-
  # Where ranges look for the last value before a long absence.
  - record: job:wattledger_booked:kept
    expr: job:wattledger_booked:total
  - record: group:wattledger_booked:kept
    expr: group:wattledger_booked:total
---
# wattledger's recording rules, written by `wattledger export`; docs/rules.md explains them.
# Names that begin with `wattledger:` are private.
groups:
  - name: wattledger-ledger
    interval: <INTERVAL>
    rules:
      # Each epoch's meters: its kWh, their idle part, their modelled part and, where the collector has
      # priced late minutes itself, its grams. `topk` keeps the newer row after `instance` has changed.
      - record: wattledger:reading
        expr: |
          label_replace(max by (<JOB>, node, epoch, meter) (<OWN>topk by (epoch, meter) (1,
            label_replace(
              sum without (component, share) (last_over_time(<JOULES>{scheduler="dataflow"}[<RECENT>]))
              * on (<TARGET>, epoch) group_left ()
                max by (<TARGET>, epoch) (last_over_time(wattledger_job_mean_intensity_grams_per_kwh[<RECENT>]))
              * on (<TARGET>) group_left () max by (<TARGET>) (last_over_time(wattledger_pue[<RECENT>])),
              "meter", "grams", "", "")
            or on (meter) label_replace(sum without (component, share) (
              last_over_time(<JOULES>[<RECENT>])
              and on (<TARGET>, component) (
                last_over_time(<DEVICES>{method="modelled"}[<RECENT>])
                unless on (<TARGET>, component) changes(<DEVICES>{method!="modelled"}[<RECENT>]) > 0
              )
            ), "meter", "modelled_kwh", "", "")
            or on (meter) label_replace(sum without (component, share) (
              last_over_time(<JOULES>{share="idle"}[<RECENT>])
            ), "meter", "idle_kwh", "", "")
            or on (meter) label_replace(sum without (component, share) (
              last_over_time(<JOULES>[<RECENT>])
            ), "meter", "kwh", "", "")
          )<LABELS>) / 3.6e6, "account", "$1", "meter", "(.+)")

      # A gauge that names only its node holds for all of that node's jobs.
      - record: wattledger:pue
        expr: |
          <PUES>
          or max by (<PLACE>) (<KWH>) ^ 0 * on (node) group_left () max by (node) (<PUES>)

      # Grams per metered kWh when there is no live intensity.
      - record: wattledger:default_price
        expr: |
          <PUE> * on (<PLACE>) group_left (basis) topk by (<PLACE>) (1, <DEFAULTS>)
          or on (<PLACE>) <PUE> * on (node) group_left (basis) topk by (node) (1, <DEFAULTS>)

      # The price in force.
      - record: wattledger:price
        labels: {account: grams}
        expr: |
          label_replace(
            <PUE>
            * on (grid_zone) group_left () max by (grid_zone) (
              # Just after an outage, most of what is booked was used during it: take its mean.
              (<INTEGRAL> - last_over_time(<INTEGRAL>[<MEMORY>] offset <CATCH_UP>))
              / (<COVERED> - last_over_time(<COVERED>[<MEMORY>] offset <CATCH_UP>) > <RECENT_SECONDS>)
              or on (grid_zone) wattledger_grid_intensity_grams_per_kwh
              # The last value stands in for a collector that is away, not for one that has withdrawn it.
              or on (grid_zone) last_over_time(wattledger_grid_intensity_grams_per_kwh[2h])
                unless on (grid_zone) last_over_time(wattledger_grid_intensity_age_seconds[2h]) > 7200
            ), "basis", "live", "", "")
          or on (<PLACE>) wattledger:default_price

      # How the grams of late minutes divide between a live intensity and the default one.
      - record: wattledger:late_posting
        expr: |
          label_replace(
            wattledger:reading{meter="grams"} ^ 0
            * on (job_id) group_left () <LIVE_RATIO> > 0, "basis", "live", "", "")
          or wattledger:reading{meter="grams"} ^ 0
            * on (<PLACE>) group_left (basis) topk by (<PLACE>) (1, wattledger:default_price) ^ 0
            * on (job_id) group_left () (1 - <LIVE_RATIO>) > 0

      # The books. One evaluation stores how far each meter has been read and every sum that depends on
      # that, so a missed, late or failed evaluation only delays a booking. Never split this rule.
      - record: wattledger:ledger
        expr: |
          <OPENED>
          or on (book) label_replace(<PRICED>, "book", "seen", "", "")
          or on (book) sum by (<JOB>, book, account, basis) (
            # The balances so far, of which a job's end when its counters have gone...
            last_over_time(wattledger:ledger{book="group"}[<MEMORY>])
            or on (book) last_over_time(wattledger:ledger{book="job"}[<MEMORY>])
              and on (cluster, scheduler, job_id) <KWH>
            # ...plus each meter's growth since its watermark...
            or on (meter) clamp_min(
              max by (epoch, meter) (<PRICED>)
              - on (epoch, meter) (
                # A node that has just fallen back on a model has modelled nothing yet.
                max by (epoch, meter) (
                  wattledger:reading{meter="modelled_kwh"} and on (epoch) <SEEN>
                  unless on (epoch) wattledger:ledger{book="seen", meter="modelled_kwh"}
                )
                or max by (epoch, meter) (last_over_time(wattledger:ledger{book="seen"}[<MEMORY>]))
                # With no watermark, a young epoch counts from zero and an older one from here.
                or max by (epoch, meter) (wattledger:reading)
                  * on (epoch) group_left () (<FIRST_SCRAPED> <= bool <YOUNG_SINCE>)
              ), 0)
            # ...posted to its job and its group.
            * on (epoch, meter) group_right () (
              label_replace(
                <POSTINGS>,
                "book", "job", "", "")
              or on (book) label_replace(max by (<GROUP>, epoch, meter, account, basis) (
                <POSTINGS>
              ), "book", "group", "", "")
            )
          )

      # When each book began. A job's id can return after its book has ended; this tells the two apart.
      - record: wattledger:started
        expr: |
          min_over_time(wattledger:started[<MEMORY>]) and on (<JOB>, book) <BOOKS>
          or label_replace(
            floor(min by (<JOB>) (<SEEN> ^ 0 * on (epoch) group_left () <FIRST_SCRAPED>)) > <YOUNG_SINCE>,
            "book", "job", "", "")
          or max by (<JOB>, book) (<BOOKS>) ^ 0 * scalar(floor(vector(time())))

      # A job's opening balance: what its counters show beyond its book. It never falls.
      - record: wattledger:opening
        expr: |
          max by (<JOB>) (
            sum by (<JOB>) (<SEEN>) - on (<JOB>) wattledger:ledger{book="job", account="kwh"} > 1e-6
            or on (book) last_over_time(wattledger:opening[<MEMORY>]) * on (<JOB>) group_left (book) <JOB_STARTED> ^ 0
          )

      # The public names. First, every account of every job and group; no series of these two restarts.
      - record: job:wattledger_booked:total
        expr: |
          (
            label_replace(wattledger:opening, "account", "opening_kwh", "", "")
            or on (account) label_replace(wattledger:opening * on (<JOB>) avg by (<JOB>) (
              <OPENED_EPOCHS> * on (<PLACE>) group_left () max by (<PLACE>) (wattledger:default_price)
            ), "account", "opening_grams", "", "")
            or on (account) label_replace(<JOB_STARTED> - on (<JOB>) min by (<JOB>) (
              <OPENED_EPOCHS> * on (epoch) group_left () <FIRST_SCRAPED>
            ) > 1, "account", "opening_seconds", "", "")
            or on (account) label_replace(max by (<JOB>) (
              <SEEN> ^ 0 * on (epoch) group_left () max by (epoch) (
                last_over_time(wattledger_job_start_time_seconds[<RECENT>])
                + last_over_time(wattledger_job_duration_seconds[<RECENT>])
              )
            ) - on (<JOB>) <JOB_STARTED> >= 0, "account", "seconds", "", "")
            or on (account) wattledger:ledger{book="job"}
          )
          * on (<JOB>) group_left (started, book) count_values without (book) ("started", <JOB_STARTED>)
      - record: group:wattledger_booked:total
        expr: |
          wattledger:ledger{book="group"}
          * on (<GROUP>) group_left (started, book) count_values without (book) ("started", <GROUP_STARTED>)
      <KEPT>

      - record: job:wattledger_energy_kwh:total
        expr: sum by (<JOB>) (job:wattledger_booked:total{account=~"kwh|opening_kwh"})
      - record: job:wattledger_carbon_grams:total
        expr: sum by (<JOB>) (job:wattledger_booked:total{account=~"grams|opening_grams"})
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
          sum by (<JOB>) <KWH_PER_SECOND> * 3.6e6
      - record: job:wattledger_carbon_grams:rate
        expr: |
          sum by (<JOB>) (<KWH_PER_SECOND> * on (<PLACE>) group_left () <PRICE>)
      - record: group:wattledger_power_watts:rate
        expr: sum by (<GROUP>) (job:wattledger_power_watts:rate)
      - record: group:wattledger_carbon_grams:rate
        expr: sum by (<GROUP>) (job:wattledger_carbon_grams:rate)

      - record: zone:wattledger_intensity_grams_per_kwh:avg
        expr: |
          avg by (grid_zone, basis) (wattledger:price / on (<PLACE>) group_left () <PUE>)
      - record: zone:wattledger_pue:avg
        expr: avg by (cluster, grid_zone) (<PUE>)
      - record: zone:wattledger_price_per_kwh:avg
        expr: |
          avg by (cluster, grid_zone, currency) (<PUE>
            * on (cluster, node) group_left (currency) topk by (cluster, node) (1,
              <OWN>last_over_time(wattledger_price_per_kwh[<RECENT>])<LABELS>))
      - record: site:wattledger_opened_time_seconds:max
        expr: max(wattledger:ledger{book="opened"})
      - record: team:wattledger_gap_kwh:increase1h
        expr: |
          sum by (team) (
            wattledger:opening - last_over_time(wattledger:opening[<MEMORY>] offset 1h) or wattledger:opening
          ) > 1e-3

      # Readings that each node has lost. A machine that boots or sleeps runs no jobs. The counter appears
      # with its first gap, so the zero tells a new gap from the old ones of a node that is new to us.
      - record: wattledger:gap_seconds
        expr: |
          sum by (cluster, node) (max by (cluster, node, reason) (
            <OWN>last_over_time(wattledger_gap_seconds_total{reason!~"reboot|suspend"}[<RECENT>])<LABELS>))
          or max by (cluster, node) (<PUE>) * 0
      # Each of the node's jobs is short of that time. A restart costs less than a minute.
      - record: job:wattledger_gap_seconds:increase
        expr: |
          max by (<JOB>) (<KWH> ^ 0 * on (cluster, node) group_left () (
            wattledger:gap_seconds - last_over_time(wattledger:gap_seconds[<MEMORY>] offset 1s) > 60))

  # Sparse copies, for ranges of weeks.
  - name: wattledger-copies
    interval: <COPY_INTERVAL>
    rules:
      # Each job's latest figures, once: `==` finds those that have been copied already.
      - record: job:wattledger_booked:hourly
        expr: |
          last_over_time(job:wattledger_booked:total[<MEMORY>])
          unless last_over_time(job:wattledger_booked:total[<MEMORY>]) == last_over_time(job:wattledger_booked:hourly[<MEMORY>])
      - record: group:wattledger_booked:hourly
        expr: last_over_time(group:wattledger_booked:total[<MEMORY>])
      - record: top:wattledger_carbon_grams:hourly
        expr: topk by (team) (10, max_over_time(top:wattledger_carbon_grams:total[<COPY_INTERVAL>]))

      # Books older than a day, and when they began: what a range needs if its start is no longer stored.
      - record: job:wattledger_booked:aged
        expr: |
          job:wattledger_booked:total and on (<JOB>) <JOB_STARTED> < time() - 86400
          or label_replace(
            count_values without (book) ("started", <JOB_STARTED> < time() - 86400)
            * on (<JOB>) group_left () <JOB_STARTED>, "account", "start_seconds", "", "")
      - record: group:wattledger_booked:aged
        expr: |
          group:wattledger_booked:total and on (<GROUP>) <GROUP_STARTED> < time() - 86400
          or label_replace(
            count_values without (book) ("started", <GROUP_STARTED> < time() - 86400)
            * on (<GROUP>) group_left () <GROUP_STARTED>, "account", "start_seconds", "", "")
