import pytest

from rackcast.traces.detection import read_input
from rackcast.traces.telemetry.summary import per_gpu
from rackcast.traces.telemetry.thermal_logs import fit_gpus

HEADER = "index, utilization.gpu [%], power.draw [W], power.limit [W], temperature.gpu, clocks.sm [MHz]"


def samples_of(path):
    return read_input(path).reading.tables[0][1]


@pytest.fixture
def gpus_of(tmp_path):
    def read(header, *rows):
        (tmp_path / "log.csv").write_text("\n".join([header, *rows]))
        return per_gpu(samples_of(tmp_path / "log.csv"))

    return read


def test_the_drivers_reasons_come_first(gpus_of):
    header = "index, power.draw [W], clocks_throttle_reasons.active, clocks_event_reasons.sw_thermal_slowdown"
    rows = (
        "0, 690, 0x0000000000000004, N/A",
        "1, 690, [N/A], Active",
        "2, 690, 0x0000000000000001, Not Active",
    )
    assert gpus_of(header, *rows)["throttled_by"].tolist() == ["power", "temperature", ""]


def test_causes_are_inferred_without_them_and_an_idle_gpu_is_not_throttled(gpus_of):
    rows = ["0, 100, 600, 700, 60, 1980", "1, 100, 695, 700, 60, 1700", "2, 100, 500, 700, 87, 1400"]
    rows += ["3, 100, 400, 700, 60, 1400", "4, 0, 70, 700, 30, 345"]
    causes = gpus_of(HEADER, *rows)["throttled_by"].str.removesuffix(" (inferred)")
    assert causes.tolist() == ["", "power", "temperature", "unknown", ""]


def test_only_a_gpu_far_from_its_peers_is_an_outlier(gpus_of):
    temperatures_c = (50, 58, 59, 51, 50, 58, 84, 51, 52, 57, 58)
    gpus = gpus_of(
        HEADER, *(f"{gpu}, 100, 690, 700, {value}, 1980" for gpu, value in enumerate(temperatures_c))
    )
    assert gpus["outlier"].tolist() == [""] * 6 + ["hot"] + [""] * 4


def test_a_real_gpu_with_a_pinned_clock_is_flagged(samples):
    gpus = per_gpu(samples_of(samples / "telemetry/nvidia_smi_csv/pgolf_025b_seed_42.csv.gz"))
    assert gpus["outlier"].tolist() == ["low power, slow clock", "", "", ""]
    assert gpus["throttled_by"].tolist() == ["fixed clock (inferred)"] + ["power (inferred)"] * 3


@pytest.mark.parametrize("run", ["021c_019b_ref_4h_ne1", "021h_seed_42", "025b_seed_42", "026_seed_42"])
def test_a_fit_to_the_first_half_of_a_real_log_predicts_the_second(samples, run):
    log = samples_of(samples / f"telemetry/nvidia_smi_csv/pgolf_{run}.csv.gz")
    fits = fit_gpus(log)
    assert len(fits) == log["gpu"].nunique()
    assert (fits["held_out_rms_c"] < 2.5).all()
    assert (fits["constant_guess_rms_c"] > 5).all()
