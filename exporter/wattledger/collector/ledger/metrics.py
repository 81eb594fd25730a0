"""What the collector publishes of the ledger."""

from wattledger.exposition import counter, gauge
from wattledger.ledger.schema import GROUP_LABELS

_JOB = (*GROUP_LABELS, "job_id", "job_name")
_ACCOUNT = ("account", "basis", "started")

GROUP_BOOKED = counter(
    "wattledger_group_booked_total",
    (*GROUP_LABELS, *_ACCOUNT),
    "Each account of each group of jobs, as first booked.",
)
JOB_BOOKED = counter(
    "wattledger_job_booked_total", (*_JOB, *_ACCOUNT), "Each account of each recent job, as first booked."
)
JOB_GRAMS_PER_KWH = gauge(
    "wattledger_job_grams_per_kwh", _JOB, "A recent job's carbon for each metered kWh, with PUE, as restated."
)
JOB_EPOCH_KWH = gauge(
    "wattledger_job_epoch_kwh",
    (*_JOB, "epoch"),
    "The energy of each epoch of a job that has several, so that its total does not fall when one leaves.",
)
PERIOD_KWH = gauge(
    "wattledger_period_kwh",
    (*GROUP_LABELS, "period"),
    "Energy in the period today, yesterday, month or last_month, in the site's time zone.",
)
PERIOD_GRAMS = gauge(
    "wattledger_period_grams", (*GROUP_LABELS, "period"), "Carbon in that period, as restated."
)
PERIOD_RESTATED = gauge(
    "wattledger_period_restated_grams",
    (*GROUP_LABELS, "period"),
    "That carbon less what was first booked for the period. It is absent while they agree.",
)
OPENED = gauge("wattledger_ledger_opened_time_seconds", (), "The earliest use that the booked counters hold.")
LAG = gauge(
    "wattledger_ledger_lag_seconds", (), "How far the ledger is behind the clock: normally under two minutes."
)
UNATTRIBUTED = gauge(
    "wattledger_ledger_unattributed_kwh",
    ("cluster", "node"),
    "Energy that was found in the last hour on a node's devices, but in none of its jobs.",
)
DUPLICATE = gauge(
    "wattledger_ledger_duplicate_exporter_info",
    ("cluster", "node", "target_job", "target_instance"),
    "1 for each scrape target that is a second exporter on one machine, and is not counted.",
)
