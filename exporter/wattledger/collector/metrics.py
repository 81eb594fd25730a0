"""What the collector publishes about itself, the grid and Dataflow."""

from wattledger.exposition import counter, gauge
from wattledger.metrics import JOB_LABELS

_GRID = ("grid_zone", "provider")

INTENSITY = gauge(
    "wattledger_grid_intensity_grams_per_kwh",
    _GRID,
    "Live average intensity in gCO2e/kWh. It is withdrawn two hours after the end of its period.",
)
INTENSITY_AGE = gauge(
    "wattledger_grid_intensity_age_seconds",
    _GRID,
    "Age of the newest intensity: under an hour while current. It stays after the value is withdrawn.",
)
INTENSITY_ESTIMATED = gauge(
    "wattledger_grid_intensity_estimated",
    _GRID,
    "1 while the live intensity is the provider's estimate or forecast.",
)
INTENSITY_INFO = gauge(
    "wattledger_grid_intensity_info",
    (*_GRID, "basis"),
    "1 for each zone with a provider. The basis is lifecycle, like the yearly figures, direct or unstated.",
)
RELOAD_SUCCESSFUL = gauge(
    "wattledger_config_last_reload_successful",
    (),
    "0 if the config was refused at the last SIGHUP, and the one before it is still in force.",
)
DATAFLOW_LAG = gauge(
    "wattledger_dataflow_lag_seconds",
    ("project",),
    "How far Dataflow's minutes are behind the clock: normally 8 to 14 minutes.",
)
DATAFLOW_SERIES = counter(
    "wattledger_dataflow_series_read_total",
    ("project",),
    "Time series that Cloud Monitoring returned, which is what Google bills.",
)
DATAFLOW_WORKERS = gauge(
    "wattledger_dataflow_workers", JOB_LABELS, "Workers in the last booked minute; 0 once the job ends."
)
DATAFLOW_VCPUS = gauge("wattledger_dataflow_vcpus", JOB_LABELS, "vCPUs in the last booked minute.")
DATAFLOW_UTILISATION = gauge(
    "wattledger_dataflow_cpu_utilization_ratio",
    JOB_LABELS,
    "Mean CPU utilisation of the workers in the last booked minute.",
)
DATAFLOW_POWER = gauge(
    "wattledger_dataflow_power_watts", JOB_LABELS, "Power in the last booked minute, before PUE."
)
DATAFLOW_COVERAGE = gauge(
    "wattledger_dataflow_coverage_ratio",
    JOB_LABELS,
    "The part of the job's billed vCPU time for which workers' own series were found.",
)
DATAFLOW_FALLBACK = gauge(
    "wattledger_dataflow_fallback_ratio",
    JOB_LABELS,
    "The part of the job's booked vCPU time that was estimated from job-level figures.",
)
DATAFLOW_EARLIER = gauge(
    "wattledger_dataflow_unbooked_vcpu_seconds",
    JOB_LABELS,
    "vCPU time that the job was billed before the collector's first look back, and that its total lacks.",
)
DATAFLOW_LIVE = gauge(
    "wattledger_dataflow_live_intensity_ratio",
    JOB_LABELS,
    "The part of the job's energy that was priced at a provider's intensity, not the yearly or fixed one.",
)
