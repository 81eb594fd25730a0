from msgspec.structs import replace

from wattledger.accounting.idle import Baseline, Baselines, is_quiet
from wattledger.config.schema import IdleConfig
from wattledger.records import Device, GpuUse

CPU = Device("cpu", "package-0", "counter", "", 1000, 40)
GPU = Device("gpu", "GPU-a", "counter", "", 1000, 60)


def draw(baselines, watts, minutes, quiet):
    for _ in range(minutes * 12):
        baselines.observe(CPU, watts * 5_000_000, 5, quiet)
    return baselines.of(CPU)


def test_configured_beats_calibrated_beats_learned_beats_the_default():
    learned, calibrated = {"package-0": [30]}, {"package-0": 20}
    assert Baselines(IdleConfig(cpu_watts=0), calibrated, learned).of(CPU) == Baseline(0, "configured")
    assert Baselines(IdleConfig(gpu_watts=9), calibrated, learned).of(CPU) == Baseline(20, "calibrated")
    assert Baselines(IdleConfig(), {}, learned).of(CPU) == Baseline(30, "learned")
    assert Baselines(IdleConfig()).of(CPU) == Baseline(40, "default")


def test_a_configured_socket_is_shared_by_its_dies():
    assert Baselines(IdleConfig(cpu_watts=90)).of(replace(CPU, socket_share=0.5)).watts == 45


def test_a_baseline_holds_steady_under_full_load_and_after_it():
    baselines = Baselines(IdleConfig())
    assert draw(baselines, 55, 2, quiet=True) == Baseline(55, "learned")
    assert draw(baselines, 300, 600, quiet=False) == Baseline(55, "learned")
    assert draw(baselines, 80, 1, quiet=True) == Baseline(55, "learned"), "still cooling down"
    assert draw(baselines, 58, 6, quiet=True) == Baseline(58, "learned"), "but it follows a lasting change"


def test_a_start_under_load_does_not_take_the_peak_for_idle():
    baselines = Baselines(IdleConfig())
    assert draw(baselines, 300, 60, quiet=False) == Baseline(40, "default")
    assert draw(baselines, 25, 1, quiet=True) == Baseline(25, "learned")


def test_a_baseline_comes_down_to_what_is_measured_even_when_busy():
    assert draw(Baselines(IdleConfig()), 12, 1, quiet=False).watts == 12


def test_one_steady_job_on_a_large_socket_is_not_quiet():
    idle = dict.fromkeys(range(128), 0)
    assert is_quiet(CPU, None, idle | {0: 1_000_000}, 5)
    assert not is_quiet(CPU, None, idle | {0: 5_000_000}, 5)


def test_a_gpu_with_an_open_context_is_not_quiet():
    assert is_quiet(GPU, GpuUse(0), {}, 5)
    assert not is_quiet(GPU, GpuUse(0, pids=(7,)), {}, 5)
