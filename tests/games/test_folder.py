import os
import pickle

import pytest

from farm.domains.economy.settings import read_settings
from farm.errors import BadInput
from farm.games.folder import hparams_files, parse_hparams, read_hparams
from farm.games.spec import inspect_game
from farm.inputs.yaml_files import parse_yaml
from tests.games.economist import write_economist


def test_the_ai_economists_folder_is_the_default_economy_at_its_size(tmp_path):
    hparams = read_hparams(write_economist(tmp_path))
    default = read_settings({"agents": {"num_consumers": 6, "num_firms": 2}}, "test")
    assert hparams.game.economy.grids == default.grids
    assert hparams.game.economy.firm_endowment() == default.firm_endowment()
    assert (hparams.training.batch_size, hparams.training.gamma, hparams.warnings) == (8, 0.9999, [])


def test_settings_that_are_not_honoured_are_named(tmp_path):
    write_economist(tmp_path, agents={"firm_noponzi_eta": 0.1}, world={"inflation": 2}, train={"gama": 1})
    warnings = " ".join(read_hparams(tmp_path).warnings)
    assert all(
        name in warnings for name in ("firm_noponzi_eta is not honoured", "world.inflation", "'gamma'?")
    )


def test_an_economy_too_long_to_play_out_is_refused():
    with pytest.raises(BadInput, match="maxtime"):
        inspect_game(parse_hparams({"world": {"maxtime": 10_001}}, "test", []).game, helper=None)


def test_nothing_but_arrays_is_unpickled(tmp_path):
    class Folder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (write_economist(tmp_path) / "action_arrays.pickle").write_bytes(pickle.dumps({"work_choices": Folder()}))
    with pytest.raises(BadInput, match="nothing but arrays"):
        read_hparams(tmp_path)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    "given",
    [
        {"world": {"paretoscaletheta": None, "maxtime": 3}, "choices": {"hours": [0, 7.5], "prices": [3, 9]}},
        {"game": "a.b:c", "game_args": {"name": "1e3", "table": {1: [2.5e-9, "é"]}}, "train": {"lr": 1e-5}},
    ],
)
def test_what_is_written_reads_back(given, tmp_path):
    first = parse_hparams(given, "test", [], strict=True)
    files = hparams_files(first.game, first.training)
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    again = read_hparams(tmp_path)
    assert (again.training, again.warnings) == (first.training, [])
    assert parse_yaml(again.game.arguments, "test") == given.get("game_args", {})
    if economy := again.game.economy:
        assert (economy.world.maxtime, economy.grids.work_choices) == (3, [0, 7.5])
        assert (economy.price_and_wage_scales(), economy.theta_shares().min()) == ((9, 44), 1)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"game": "rps_v2"}, "module:callable"),
        ({"game_args": {"n": 1}}, "no game"),
        ({"game": "a:b", "world": {"maxtime": 1}}, "world is for the economy"),
        ({"train": {"epochs": 3}}, "train.epochs is not a setting"),
        ({"train": {"lr": 0}}, "lr cannot be 0"),
        ({"world": {"interest": 0}}, "interest_rate"),
        ({"world": {"production_alpha": [0.5]}}, "1 values for 10 firms"),
        ({"agents": {"num_governments": 2}}, "num_governments"),
        ({"agents": {"firm_training_start": 5000}}, "firm_training_start .* stages"),
        ({"agents": [1]}, "key: value"),
    ],
)
def test_a_bad_setting_is_named(given, cause):
    with pytest.raises(BadInput, match=cause):
        parse_hparams(given, "test", [], strict=True)
