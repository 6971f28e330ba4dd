import cavvy
from cavvy.experiments.fingerprints import fingerprint
from cavvy.specs.catalog import find_job
from cavvy.specs.compare import CompareSpec
from cavvy.specs.jobs import CollectSpec, EvaluateSpec
from tests.platform.stored_runs import store_run


def test_a_file_deep_in_another_tools_folder_is_watched(tmp_path):
    model = tmp_path / "agent" / "env" / "model.zip"
    model.parent.mkdir(parents=True)
    spec = EvaluateSpec.parse({"policy": f"zoo:{tmp_path / 'agent'}@best"})
    digests = []
    for content in (b"one", b"one", b"two"):
        model.write_bytes(content)
        digests.append(fingerprint(find_job("evaluate"), spec, tmp_path))
    assert digests[0] == digests[1] != digests[2]


def test_a_dataset_is_watched_as_it_grows_except_by_the_stage_that_appends(tmp_path):
    options = {"env": "CartPole-v1", "episodes": 1, "workers": 1, "quiet": True}
    cavvy.collect("random", name="demos", **options)
    reading = EvaluateSpec.parse({"policy": "random", "settings": {"from": "dataset:demos"}})
    appending = CollectSpec.parse({"policy": "random", "append": "run:demos"})
    before = [fingerprint(find_job("evaluate"), spec, tmp_path) for spec in (reading, appending)]
    cavvy.collect("random", append="demos", **options)
    assert fingerprint(find_job("evaluate"), reading, tmp_path) != before[0]
    assert fingerprint(find_job("evaluate"), appending, tmp_path) == before[1]


def test_a_comparison_changes_with_what_its_glob_matches_and_not_with_its_output(tmp_path):
    store_run("ppo-1", "ppo", "A", [1])
    spec = CompareSpec.parse({"runs": "ppo-*", "to": f"csv:{tmp_path}/out.csv"})
    before = fingerprint(find_job("compare"), spec, tmp_path)
    (tmp_path / "out.csv").write_text("written")
    assert fingerprint(find_job("compare"), spec, tmp_path) == before
    store_run("ppo-2", "ppo", "B", [1])
    assert fingerprint(find_job("compare"), spec, tmp_path) != before
