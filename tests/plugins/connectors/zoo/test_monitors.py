"""Monitor files are merged by time, and only training counts as steps."""

import gymnasium
import numpy as np
import pytest
import stable_baselines3 as sb3
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import Monitor, load_results

from cavvy import InputError
from cavvy.references.objects import Imports
from cavvy_plugins.connectors.zoo.runs import read_run


def log(path, start, *episodes, env="CartPole-v1"):
    """Each episode is its length, which is also its return, and its time."""
    rows = "".join(f"{length},{length},{time}\n" for length, time in episodes)
    path.parent.mkdir(exist_ok=True)
    path.write_text(f'#{{"t_start": {start}, "env_id": "{env}"}}\nr,l,t\n{rows}')


def curve(folder, name="rollout/return"):
    [member] = read_run(str(folder), Imports()).members
    return [point[1:] for point in member.points if point[0] == name]


def test_a_restart_goes_on_where_the_job_stopped_and_the_pause_is_no_training_time(tmp_path):
    log(tmp_path / "second.monitor.csv", 5000, (7, 1), (9, 3))
    log(tmp_path / "then.monitor.csv", 100, (2, 1), (4, 4))
    log(tmp_path / "with.monitor.csv", 100.5, (3, 2))
    log(tmp_path / "empty.monitor.csv", 9000)
    wanted = [(2, 2, 1), (5, 3, 2.5), (9, 4, 4), (16, 7, 5), (25, 9, 7)]
    assert curve(tmp_path) == wanted
    model = sb3.A2C("MlpPolicy", "CartPole-v1")
    model.num_timesteps = 16  # It counted from 0 again.
    model.save(tmp_path / "model.zip")
    assert curve(tmp_path) == wanted


def test_a_job_that_appended_to_its_file_keeps_its_order(tmp_path):
    log(tmp_path / "monitor.csv", 100, (2, 10), (3, 20), (4, 5), (5, 8))
    assert curve(tmp_path) == [(2, 2, 10), (5, 3, 20), (9, 4, 25), (14, 5, 28)]


def test_a_whole_last_line_counts_without_its_line_end(tmp_path):
    (tmp_path / "monitor.csv").write_text('#{"t_start": 1, "env_id": "A-v0"}\nR, L, T\n\n2,3,4')
    assert curve(tmp_path) == [(3, 2, 4)]


HEADER = '#{"t_start": 1, "env_id": "A-v0"}'


@pytest.mark.parametrize(
    "text",
    [
        f"{HEADER}\nr;l;t\n2.5;3;4\n",
        f"{HEADER}\t\t\r\nr\tl\tt\r\n\t\t\r\n2.5\t3\t4\r\n\t\t",
        'My run;;\n\n"#{""t_start"": 1";" ""env_id"": ""A-v0""}";\n"R";"L";"T"\n2,5;3;4\n;;\n',
        '"#{""t_start"": 1, ""env_id"": ""A-v0""}",,\nt,l,r\n4,3,2.5\n',
    ],
)
def test_a_file_that_a_spreadsheet_saved_reads_as_the_clean_one(tmp_path, text):
    (tmp_path / "monitor.csv").write_bytes(text.encode("utf-16"))
    assert curve(tmp_path) == [(3, 2.5, 4)]


def test_a_comma_that_could_mean_two_things_is_refused_with_its_line(tmp_path):
    (tmp_path / "monitor.csv").write_text(f"{HEADER}\nr;l;t\n\n1,250;3;4\n")
    with pytest.raises(InputError, match=r"monitor\.csv.*line 4, '1,250' could be two numbers"):
        curve(tmp_path)


def test_files_of_other_environments_are_not_merged(tmp_path):
    log(tmp_path / "a.monitor.csv", 1, (2, 1))
    log(tmp_path / "b.monitor.csv", 1, (2, 1), env="Acrobot-v1")
    with pytest.raises(InputError, match=r"b\.monitor\.csv of Acrobot-v1"):
        curve(tmp_path)


def test_a_folder_of_evaluations_is_no_seed(tmp_path):
    log(tmp_path / "train/monitor.csv", 1, (2, 1))
    log(tmp_path / "eval/monitor.csv", 1, (50, 2))
    assert curve(tmp_path) == [(2, 2, 1)]


@pytest.mark.parametrize(("name", "has_npz"), [("eval", False), ("b", True), ("b", False)])
def test_real_logs_have_stable_baselines3s_own_steps_without_the_evaluations(
    tmp_path, name, has_npz
):
    env = make_vec_env("CartPole-v1", 2, seed=0, monitor_dir=tmp_path)
    judge = Monitor(gymnasium.make("CartPole-v1"), str(tmp_path / name))
    judge.reset(seed=0)
    callback = EvalCallback(judge, None, None, 3, 60, str(tmp_path / "kept"), verbose=0)
    sb3.DQN("MlpPolicy", env, buffer_size=9, learning_starts=999, seed=0).learn(360, callback)
    if has_npz:
        (tmp_path / "kept/evaluations.npz").rename(tmp_path / "evaluations.npz")
    found, scores = curve(tmp_path), curve(tmp_path, "eval/return")
    assert [score for _, score, _ in scores] == np.mean(callback.evaluations_results, 1).tolist()
    (tmp_path / f"{name}.monitor.csv").unlink()
    logged = load_results(tmp_path)
    assert [point[:2] for point in found] == list(zip(logged.l.cumsum(), logged.r, strict=True))
    assert curve(tmp_path) == found
