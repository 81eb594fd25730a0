"""What the collector publishes of the ledger."""

from wattledger.serve.exposition import Metric

_GROUP = ("cluster", "scheduler", "team", "user", "grid_zone")
_JOB = (*_GROUP, "job_id", "job_name")
_ACCOUNT = ("account", "basis", "started")

GROUP_BOOKED = Metric(
    "wattledger_group_booked_total",
    "counter",
    (*_GROUP, *_ACCOUNT),
    "Each account of each group of jobs, as first booked.",
)
JOB_BOOKED = Metric(
    "wattledger_job_booked_total",
    "counter",
    (*_JOB, *_ACCOUNT),
    "Each account of each recent job, as first booked.",
)
JOB_GRAMS_PER_KWH = Metric(
    "wattledger_job_grams_per_kwh",
    "gauge",
    _JOB,
    "A recent job's carbon for each metered kWh, with PUE, as restated.",
)
JOB_EPOCH_KWH = Metric(
    "wattledger_job_epoch_kwh",
    "gauge",
    (*_JOB, "epoch"),
    "The energy of each epoch of a job that has several, so that its total does not fall when one leaves.",
)
PERIOD_KWH = Metric(
    "wattledger_period_kwh",
    "gauge",
    (*_GROUP, "period"),
    "Energy in the period today, yesterday, month or last_month, in the site's time zone.",
)
PERIOD_GRAMS = Metric(
    "wattledger_period_grams", "gauge", (*_GROUP, "period"), "Carbon in that period, as restated."
)
PERIOD_RESTATED = Metric(
    "wattledger_period_restated_grams",
    "gauge",
    (*_GROUP, "period"),
    "That carbon less what was first booked for the period. It is absent while they agree.",
)
OPENED = Metric(
    "wattledger_ledger_opened_time_seconds", "gauge", (), "The earliest use that the booked counters hold."
)
LAG = Metric(
    "wattledger_ledger_lag_seconds",
    "gauge",
    (),
    "How far the ledger is behind the clock: normally under two minutes.",
)
UNATTRIBUTED = Metric(
    "wattledger_ledger_unattributed_kwh",
    "gauge",
    ("cluster", "node"),
    "Energy that was found in the last hour on a node's devices, but in none of its jobs.",
)
DUPLICATE = Metric(
    "wattledger_ledger_duplicate_exporter_info",
    "gauge",
    ("cluster", "node", "target_job", "target_instance"),
    "1 for each scrape target that is a second exporter on one machine, and is not counted.",
)
