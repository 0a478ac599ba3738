"""`--record-limit` and `--record-when-full`. The weights are synthetic, and a record takes about 8 kB."""

import json
import re

import pytest
from harness import Server, ask, observation
from test_recordings import blocks, verdicts

from tachy import _recording

LIMIT, ANSWERS = 40_000, 12


def kept_ids(folder):
    return [int(record["request_id"]) for file in sorted(folder.glob("*.tachy")) for record in list(blocks(file))[1:]]


@pytest.mark.parametrize(("flags", "notice"), [([], "has stopped"), (["--record-when-full=rotate"], "keeps only")])
def test_a_full_recording_says_so_and_stays_useful(tachy, tiny, tmp_path, flags, notice):
    folder = tmp_path / "run"
    with Server(tiny, "--record", folder, "--record-limit", "40 kB", *flags) as server, server.socket() as websocket:
        assert server.get("/healthz") == (200, "OK\n")
        for number in range(1, ANSWERS + 1):
            assert "actions" in ask(websocket, observation(number, request_id=number))
            assert (size := sum(file.stat().st_size for file in folder.iterdir())) <= LIMIT
        (status, health), metrics = server.get("/healthz"), server.metrics()
    notice = f"the recording has reached its limit of 40 kB, and {notice}"
    assert status == 200 and notice in health
    assert server.log.count(notice) == 1

    kept = kept_ids(folder)
    missing = ANSWERS - len(kept)
    assert len(kept) >= 3
    assert kept == list(range(missing + 1, ANSWERS + 1) if flags else range(1, len(kept) + 1))
    names = "", "_bytes", "_limit_bytes", "_missing_total"
    assert [metrics[f"tachy_recording{name}"] for name in names] == [bool(flags), size, LIMIT, missing]

    lack = f"lacks {missing} of its server's first {ANSWERS} answers" if flags else "lacks all later answers"
    replayed = tachy("replay", tiny, folder, "--device=cpu")
    assert verdicts(replayed) == (len(kept), 0, 0) and lack in replayed.stderr
    usual = tiny, "--data", folder, "--device=cpu", "--max-error=1e9", "--samples=2"
    checked = tachy("check", *usual, "--probes=0", "--json", "--out", tmp_path / "page.html")
    assert any(lack in warning for warning in json.loads(checked.stdout)["warnings"])
    calibrated = tachy("calibrate", *usual, "--probes=1", "--out", tmp_path / "calibration.json")
    assert calibrated.returncode == 0 and lack in calibrated.stderr
    with pytest.warns(UserWarning, match=lack):
        assert [int(record["request_id"]) for record in _recording.read(folder, ANSWERS)] == kept


def test_the_limit_is_on_by_default(tiny, tmp_path):
    for flags, limit in ([], 10**10), (["--record-limit=none"], 0):
        with Server(tiny, "--record", tmp_path, *flags) as server:
            assert server.metrics()["tachy_recording_limit_bytes"] == limit


@pytest.mark.parametrize("text", ["500", "1,5GB", "0 MB", "lots"])
def test_an_unclear_limit_is_refused(tachy, tiny, tmp_path, text):
    result = tachy("serve", tiny, "--port=0", "--record", tmp_path, "--record-limit", text)
    assert result.returncode != 0
    assert re.search(f"--record-limit is '{text}'; expected .* such as 500MB", result.stderr)
    assert not any(tmp_path.iterdir())
