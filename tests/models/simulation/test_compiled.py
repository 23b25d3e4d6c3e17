"""Compiled loops are kept on disk, and must not outlive their source."""

from rackcast.models.simulation import compiled


def test_a_change_to_a_callees_file_changes_the_name_that_a_loop_is_kept_under(tmp_path, monkeypatch):
    monkeypatch.setattr(compiled, "MODELS", tmp_path)
    files = [tmp_path / name for name in ("network/max_min.py", "serving/compiled/scheduler.py")]
    for file in files:
        file.parent.mkdir(parents=True)
        file.touch()

    def kept_under():
        def loop():
            return 1

        loop.__module__ = "rackcast.models.serving.compiled.loop"
        return compiled.entry_point(loop).py_func.__qualname__

    names = [kept_under(), kept_under()]
    for file in files:
        file.write_text("LIMIT = 2")
        names.append(kept_under())
    assert names[0] == names[1] and len(set(names)) == 3
