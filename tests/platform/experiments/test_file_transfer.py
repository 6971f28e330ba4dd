import cavvy
from cavvy.references import copies
from cavvy.registry.arguments import decode_arguments
from cavvy.registry.user_code import user_files
from cavvy.specs.paths import relocated

KEY = "0123456789abcdef"


def test_a_data_file_is_read_as_it_was_sent_on_whichever_machine(tmp_path, monkeypatch):
    maze, model = tmp_path / "project/maze.json", tmp_path / "project/model.zip"
    maze.parent.mkdir()
    maze.write_text("edited since")
    monkeypatch.setenv("_CAVVY_CARRIED", "")
    spec = {"policy": f"zoo:{model}@best", "env_args": {"map": str(maze), "out": str(maze.parent)}}
    for machine in ("first", "second"):
        root = tmp_path / machine / "carried" / KEY
        copies.unpack({str(maze): b"as sent", str(model): b"weights"}, root)
        spec = relocated(spec)  # The second machine gets what the first one stored.
        assert spec["policy"] == f"zoo:{root}{model}@best"
        assert spec["env_args"]["map"] == str(maze)
        assert decode_arguments(spec["env_args"]) == {
            "map": f"{root}{maze}",
            "out": str(maze.parent),
        }


def test_two_projects_in_one_process_each_import_their_own_modules(tmp_path):
    for prize in (2, 5):
        (folder := tmp_path / str(prize)).mkdir()
        (folder / "house_rules.py").write_text(f"PRIZE = {prize}")
        (folder / "game.py").write_text(
            "from house_rules import PRIZE\n"
            "from tests.flows.corridor import Corridor\n"
            "def make(): return Corridor(1, PRIZE)"
        )
    for prize in (2, 5, 2):
        run = cavvy.evaluate("random", env=f"{tmp_path}/{prize}/game.py:make", episodes=1)
        assert run.score.mean == prize
        assert f"{tmp_path}/{prize}/house_rules.py" in run.provenance["files"]
    assert tmp_path / "5/house_rules.py" in user_files([f"{tmp_path}/5/game.py:make"])
