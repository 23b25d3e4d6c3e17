import json
from pathlib import Path

import pytest
from hydra import compose, initialize_config_dir
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf

from rackcast import InputError
from rackcast.pipeline.config import composition
from rackcast.pipeline.config.catalogue import Catalogue
from rackcast.pipeline.config.groups import DEFAULTS, PACKAGED_CONF, SCENARIO_GROUPS
from rackcast.pipeline.config.scenarios import HF_CONFIG, load_scenario
from rackcast.pipeline.config.yaml_files import read_yaml


@pytest.fixture
def own(tmp_path, monkeypatch):
    """Writes a file into the user's ./conf, in a folder with an awkward name."""
    folder = tmp_path / "josé's {files}, 2"
    folder.mkdir()
    monkeypatch.chdir(folder)

    def write(name, text, encoding="utf-8"):
        path = folder / "conf" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode(encoding))
        return path

    return write


def test_every_packaged_choice_is_valid(scenario):
    for group in SCENARIO_GROUPS:
        for name in Catalogue().files(group).keys() - {HF_CONFIG}:
            assert getattr(scenario({group: name}), group).name == name


def test_the_catalogue_agrees_with_a_whole_hydra_composition():
    choices = {"hardware": "h200_sxm", "security": "link_gcm", "workload": "multi_tenant"}
    with initialize_config_dir(str(PACKAGED_CONF), version_base="1.3"):
        composed = OmegaConf.to_container(compose("config", [f"{g}={name}" for g, name in choices.items()]))
    for group in set(SCENARIO_GROUPS) - {"calibration"}:
        name = choices.get(group, DEFAULTS[group])
        assert Catalogue().definition(group, name) == {"name": name, **composed[group]}


def test_hydra_composes_once_for_each_choice_of_groups_and_not_for_each_point(scenario, own, monkeypatch):
    own("hardware/mine.yaml", "defaults: [h200_sxm, _self_]\nhbm_gib: 123")
    calls = []
    monkeypatch.setattr(composition, "compose", lambda name: calls.append(name) or compose(name))
    found = [scenario("hardware=mine", f"topology.gpus={gpus}") for gpus in (8, 16, 32)]
    assert [(one.hardware.hbm_gib, one.topology.gpus) for one in found] == [(123, 8), (123, 16), (123, 32)]
    assert len(calls) == 1


def test_choices_composed_together_are_those_composed_alone():
    names = ["trl", "generic", "xtuner", "deepspeed"]
    together = composition.compose_choices({"software": names}, None)["software"]
    for name in names:
        assert composition.compose_choices({"software": [name]}, None) == {"software": {name: together[name]}}


@pytest.mark.parametrize("name", ["josé's 2", "llama3.1", "405", "null"])
def test_own_choices_and_their_paths_may_have_any_name(scenario, own, name):
    own(f"workload/{name}.yaml", "defaults: [serving]\ntrace: a${b.csv")
    own("workload/broken.yaml", "[")
    workload = scenario({"workload": name}).workload
    assert (workload.name, str(workload.trace)) == (name, str(Path("a${b.csv").absolute()))


def test_keys_apply_after_groups_and_leave_the_defaults_alone(scenario):
    before = scenario("hardware=h200_sxm")
    assert scenario("hardware.hbm_gib=99", "hardware=h200_sxm").hardware == before.hardware.changed(
        hbm_gib=99
    )
    assert scenario("hardware=h200_sxm") == before


def test_other_spellings(scenario):
    assert scenario("hardware=NVIDIA H100 80GB HBM3") == scenario("hardware=h100_sxm")
    assert scenario("topology.fabric=RoCE").topology.fabric == "roce"
    assert scenario("topology.gpus_per_node=auto").topology.gpus_per_node is None


def test_a_serving_workload_brings_a_serving_engine(scenario):
    assert scenario("workload=serving").software.kind == "serving"
    assert scenario("workload=serving", "software=generic").software.name == "generic"


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("gpus=8", r"gpus=8: unknown key. Did you mean topology.gpus\?"),
        ("plan.tpp=2", r"Did you mean plan.tp\?"),
        ("topolgy.oversubscriptio=2", r"Did you mean topology"),
        ("hardware=h200_sx", r"hardware=h200_sx.*Did you mean h200_sxm\?"),
        ("plan.recompute=ful", r"plan.recompute=ful.*Did you mean full\?"),
        ("topology.gpus=-8", "topology.gpus=-8: should be greater than or equal to 1"),
        ("topology.gpus=true", "topology.gpus=true: should be a number"),
        ("topology.gpus=1e12", "topology.gpus=.*should be less than"),
        ("hardware.hbm_gib=inf", "hardware.hbm_gib=inf: should be a finite number"),
        ("workload.rate_per_s=3", "Choose another workload"),
        ("model=hf_config", "needs model.path=FILE"),
        ("model.path=config.json", "Add model=hf_config"),
        ("plan.tp=2,4", "only one value can be used"),
    ],
)
def test_errors_name_the_key_the_value_and_the_fix(scenario, override, message):
    with pytest.raises(InputError, match=message):
        scenario(override)


def test_a_model_from_a_hugging_face_config(scenario, tmp_path):
    config = {"model_type": "llama", "hidden_size": 512, "intermediate_size": 1024, "num_hidden_layers": 3}
    path = tmp_path / "a,b é.json"
    path.write_text(json.dumps({**config, "num_attention_heads": 8, "vocab_size": 1000}))
    model = scenario("model=hf_config", f"model.path={path}", "model.layers=5").model
    assert (model.hidden, model.layers) == (512, 5)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_own_yaml_builds_on_other_choices(scenario, own, encoding):
    own("hardware/wide.yml", "defaults: [h100_sxm]\r\nhbm_gb_per_s: 1e4\r\nsm_count: 0100\r\n", encoding)
    own("hardware/mine.yaml", "defaults: [wide, _self_]\nhbm_gib: 200\n")
    expected = scenario().hardware.changed(name="mine", hbm_gb_per_s=10_000, sm_count=100, hbm_gib=200)
    assert scenario("hardware=mine").hardware == expected


def test_an_edited_file_is_read_again_and_config_dir_finds_it(scenario, own, monkeypatch, tmp_path):
    for inlet_c in (30, 35):
        path = own("cooling/warm.yaml", f"inlet_c: {inlet_c}")
        assert scenario("cooling=warm").cooling.inlet_c == inlet_c
    monkeypatch.chdir(tmp_path)
    assert scenario("cooling=warm", config_dir=path.parents[1]).cooling.inlet_c == 35


def test_composing_inside_a_hydra_application_leaves_it_working(scenario, own):
    own("hardware/mine.yaml", "defaults: [h200_sxm, _self_]\nhbm_gib: 123")
    with initialize_config_dir(str(PACKAGED_CONF), version_base="1.3"):
        assert scenario("hardware=mine").hardware.hbm_gib == 123
        assert compose("config").hardware.name == "h100_sxm"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "mine.yaml is empty"),
        ("- a\n- b", "holds no settings"),
        ("inlet_c: 20\ninlet_c: 30", "line 2: found duplicate key inlet_c"),
        ("name: x\n\tinlet_c: 30", "line 2"),
        ("inlet_c: 20,5", r"(?s)cooling.inlet_c=20,5.*mine.yaml"),
        ("inlet: 20", r"(?s)Did you mean cooling.inlet_c.*mine.yaml"),
        ("defaults: [mine]", "leads back"),
        ("defaults: [liquids]", "Did you mean liquid"),
        ("inlet_c: ${nothing}", "can't be resolved"),
        ("a: &a [*a]", "passes the limit"),
    ],
)
def test_bad_own_yaml(scenario, own, text, message):
    own("cooling/mine.yaml", text)
    with pytest.raises(InputError, match=message):
        scenario("cooling=mine")


def test_a_packaged_name_is_refused_not_shadowed(scenario, own):
    own("hardware/h200_sxm.yaml", "hbm_gib: 1")
    with pytest.raises(InputError, match=r"h200_sxm.yaml has the name of a packaged choice.*Rename"):
        scenario("hardware=h200_sxm")


def test_own_calibration_falls_back_to_the_default_for_other_parts(scenario, own):
    own("calibration/lab/power.json", '{"format_version": 1, "compute_w": 120}')
    calibration, default = scenario("calibration=lab").calibration, scenario().calibration
    assert calibration.power.compute_w == 120
    assert calibration.changed(name="default", power=default.power) == default
    own("calibration/lab/power.json", '{"format_version": 99}')
    with pytest.raises(InputError, match="format_version=99"):
        scenario("calibration=lab")


@given(text=st.text("ab1e:-[]{},&*!?#'\"\n\t ", max_size=30))
def test_any_yaml_is_read_or_refused(tmp_path, text):
    path = tmp_path / "any.yaml"
    path.write_text(f"a: {text}")
    try:
        assert "a" in read_yaml(path)
    except InputError as error:
        assert "any.yaml" in str(error)


def test_a_choice_is_found_whatever_its_case_and_punctuation():
    assert load_scenario("model=Llama-3-70B", "security=None") == load_scenario("model=llama3_70b")


@pytest.mark.parametrize(
    ("file", "text", "advice"),
    [
        ("models/mine.yaml", "layers: 2", r"If it is .*models/mine.yaml, that belongs in .*/model\."),
        ("model/mine.yaml", "model: {layers: 2}", "has its keys under `model:`"),
    ],
)
def test_a_misplaced_file_or_block_is_pointed_out(tmp_path, file, text, advice):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text(text)
    with pytest.raises(InputError, match=advice):
        load_scenario("model=mine", config_dir=tmp_path)
