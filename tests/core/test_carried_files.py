from cavvy.jobs.stage_data import relocated
from cavvy.registry import carried
from cavvy.registry.arguments import decode_arguments

KEY = "0123456789abcdef"


def test_a_data_file_is_read_as_it_was_sent_on_whichever_machine(tmp_path, monkeypatch):
    maze, model = tmp_path / "project/maze.json", tmp_path / "project/model.zip"
    maze.parent.mkdir()
    maze.write_text("edited since")
    monkeypatch.setenv("_CAVVY_CARRIED", "")
    spec = {"policy": f"zoo:{model}@best", "env_args": {"map": str(maze), "out": str(maze.parent)}}
    for machine in ("first", "second"):
        root = tmp_path / machine / "carried" / KEY
        carried.unpack({str(maze): b"as sent", str(model): b"weights"}, root)
        spec = relocated(spec)  # The second machine gets what the first one stored.
        assert spec["policy"] == f"zoo:{root}{model}@best"
        assert spec["env_args"]["map"] == str(maze)
        assert decode_arguments(spec["env_args"]) == {
            "map": f"{root}{maze}",
            "out": str(maze.parent),
        }
