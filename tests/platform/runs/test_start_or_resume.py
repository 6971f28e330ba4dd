"""`--resume`, with which one command line starts a run or goes on with it."""

from cavvy import results
from cavvy.runs.driver import Driver

TRAIN = ["train", "a2c", "CartPole-v1", "--seeds", 1, "--workers", 1, "--eval-episodes", 1]
TRAIN += ["--eval-every", 0, "--checkpoint-every", 40, "--resume", "--json"]


def test_the_same_command_starts_resumes_ends_and_extends(cavvy, monkeypatch):
    expected = cavvy(*TRAIN, "--steps", 80, "--name", "plain").json["members"][0]
    words = [*TRAIN, "--steps", 80, "--name", "cut"]
    with monkeypatch.context() as patch:
        patch.setattr(Driver, "pause_reason", lambda self: "was cut" * (self.steps >= 40))
        assert cavvy(*words).json["status"] == "interrupted"
    resumed = cavvy(*words)
    assert "from step 40" in resumed.err and resumed.json["members"] == [expected]
    ended = cavvy(*words)
    assert ended.status == 0 and "already ended" in ended.err
    assert cavvy(*TRAIN, "--steps", 120, "--name", "cut").json["members"][0]["steps"] == 120
    assert len(results.runs()) == 2


def test_other_options_under_the_same_name_are_refused(cavvy):
    words = [*TRAIN, "--steps", 5]
    assert "needs --name" in cavvy(*words).err
    cavvy(*words, "--name", "x")
    refused = cavvy(*words, "--name", "x", "--set", "gamma=0.5", "--seed", 3)
    assert refused.status == 2 and "other values of: seed, settings" in refused.err
