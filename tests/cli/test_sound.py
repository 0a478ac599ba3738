"""`tachy sound` against diffusers' ACE-Step, and what all sound models share: files, lyrics and limits."""

import json
import re
import subprocess
import unicodedata
import urllib.error
import urllib.request
import wave

import numpy as np
import pytest

import tachy as library
from ace_step_cases import CASES, LYRICS, SAMPLE_RATE, expected, write_checkpoint
from pi05_edit import read_tensors, write_tensors

SONG = CASES["song"]
SHORT = {"prompt": "Jazz", "seconds": 0.5, "steps": 1}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("ace_step"))


@pytest.fixture(scope="module")
def loaded(model):
    with library.load_model(model, device="cpu") as opened:
        yield opened


@pytest.fixture
def sound(tachy, model, tmp_path):
    """Runs a case. Returns the finished process, and the file that it should write."""

    def run(*flags, case=SONG, out="out.npy", folder=model, device="cpu"):
        request = dict(case.request)
        if "lyrics" in request:
            (tmp_path / "lyrics.txt").write_text(request["lyrics"], encoding="utf-8")
            request["lyrics"] = tmp_path / "lyrics.txt"
        np.save(tmp_path / "noise.npy", case.noise())
        request |= {"noise": tmp_path / "noise.npy", "out": tmp_path / out, "device": device, "precision": "fp32"}
        request |= dict(flags)
        arguments = [part for name, value in request.items() for part in (f"--{name.replace('_', '-')}", value)]
        return tachy("sound", folder, *arguments), tmp_path / out

    return run


def assert_refused(outcome, *words):
    result, out = outcome
    assert result.returncode in (1, 2), result.stderr
    assert all(word in result.stderr for word in words), result.stderr
    assert not out.exists()


@pytest.mark.parametrize("name", CASES)
def test_the_waveform_is_the_references(sound, name, device, tmp_path):
    case = CASES[name]
    result, out = sound(case=case, folder=write_checkpoint(tmp_path / "model", case.changes), device=device)
    assert result.returncode == 0, result.stderr
    np.testing.assert_allclose(np.load(out), expected(name), atol=1e-4, rtol=0)


def test_ten_times_the_length_needs_no_larger_bias_and_little_more_memory(tachy):
    def sizes(seconds):
        plan = tachy("plan", "ace-step", "--layers=1", f"--seconds={seconds}", "--device=cuda").stdout
        step = plan[plan.index("step in bf16") :]
        return re.findall(r"attention (\w+ over \d+).*biased", step), float(re.search(r"memory: (\S+) GB", step)[1])

    (usual_biases, usual_memory), (biases, memory) = sizes(60), sizes(600)
    assert biases == usual_biases == ["1x128 over 256"]
    assert memory < 1.2 * usual_memory


def test_a_wav_file_holds_the_waveform(sound):
    result, out = sound(out="song.WAV")
    assert "2.5 s at 200 Hz" in result.stderr
    with wave.open(str(out)) as file:
        assert (file.getnchannels(), file.getsampwidth(), file.getframerate()) == (2, 2, SAMPLE_RATE)
        levels = np.frombuffer(file.readframes(file.getnframes()), "<i2").reshape(-1, 2)
    np.testing.assert_allclose(levels / 2**15, expected("song"), atol=1e-4, rtol=0)


def test_a_flac_file_holds_the_waveform(sound):
    _, out = sound(out="song.flac")
    assert out.read_bytes().startswith(b"fLaC")
    decoded = subprocess.run(["ffmpeg", "-i", out, "-f", "f32le", "-"], capture_output=True, check=True)
    assert b"200 Hz, stereo" in decoded.stderr
    np.testing.assert_allclose(np.frombuffer(decoded.stdout, "<f4").reshape(-1, 2), expected("song"), atol=1e-4, rtol=0)


def test_other_names_of_the_tensors_give_the_same(sound, tmp_path):
    folder = write_checkpoint(tmp_path / "model")
    for part, rename in {
        "vae": lambda name: re.sub(
            r"weight_([gv])", lambda m: f"parametrizations.weight.original{'gv'.index(m[1])}", name
        ),
        "text_encoder": lambda name: f"model.{name}",
    }.items():
        (file,) = (folder / part).glob("*.safetensors")
        write_tensors(file, {rename(name): np.array(values) for name, values in read_tensors(file).items()})
    np.testing.assert_allclose(np.load(sound(folder=folder)[1]), expected("song"), atol=1e-4, rtol=0)


SAVED = {
    "notepad": "\ufeff" + LYRICS.replace("\n", "\r\n") + "\r\n",
    "old_mac": LYRICS.replace("\n", "\r"),
    "decomposed": unicodedata.normalize("NFD", LYRICS),
    "indented": "\n\n" + "".join(f"\t{line}  \n" for line in LYRICS.splitlines()) + "\n\n",
    "spaced": LYRICS.replace(" ", "  ").replace("\n\n", "\n \n\n\n"),
    "pasted": LYRICS.replace(" ", "\u00a0").replace("\n", "\u200b\u2028").replace("burning", "burn\u00ading"),
    "lyrics_site": "\u200e" + LYRICS.replace(" ", "\u2005", 3).replace(" ", "\u205f", 3),
    "utf16": LYRICS.replace("\n", "\r\n").encode("utf-16"),
    "utf16_big_endian": ("\ufeff" + LYRICS).encode("utf-16-be"),
}


@pytest.mark.parametrize("form", SAVED)
def test_lyrics_as_people_save_them_give_the_clean_result(loaded, form, tmp_path):
    saved = SAVED[form]
    (tmp_path / "lyrics.txt").write_bytes(saved if isinstance(saved, bytes) else saved.encode())
    audio = loaded.run(SONG.request | {"lyrics": tmp_path / "lyrics.txt"}, noise=SONG.noise())
    np.testing.assert_allclose(audio["audio"], expected("song"), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        ("Café".encode("cp1252"), "is not UTF-8"),
        ("Café".encode("utf-16")[:-1], "damaged UTF-16"),
        (b"\xff\xfe\x00\xd8a\x00", "damaged UTF-16"),
        (b"{\\rtf1\\ansi La la}", "not plain text"),
        (b"PK\x03\x04\x14\x00", "not plain text"),
        (b"\x1b[31mLa la\x1b[0m", "not plain text"),
        (b"la " * 30_000, "at most 65536"),
        (b"", "empty"),
    ],
    ids=["cp1252", "cut", "surrogate", "rtf", "docx", "colours", "huge", "empty"],
)
def test_a_file_that_is_no_lyrics_is_refused(sound, contents, words, tmp_path):
    (tmp_path / "words.txt").write_bytes(contents)
    assert_refused(sound(("lyrics", tmp_path / "words.txt")), "words.txt", words)


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        (("seconds", 600.5), "at most 600"),
        (("seconds", 0), "--seconds"),
        (("seconds", "nan"), "--seconds"),
        (("seconds", 2), "this request needs 50"),
        (("seconds", 3), "this request needs at least 75"),
        (("prompt", "1" * 200), "the prompt is too long"),
        (("seed", 1), "excludes"),
    ],
)
def test_a_bad_request_is_refused_before_the_model_loads(sound, flag, words):
    outcome = sound(flag)
    assert_refused(outcome, words)
    assert "using" not in outcome[0].stderr


def test_other_files_are_refused(sound, tmp_path):
    assert_refused(sound(out="song.mp3"), ".wav or .flac or .npy")
    (tmp_path / "song.wav").write_text(LYRICS, encoding="utf-8")
    assert "would overwrite" in sound(("lyrics", tmp_path / "song.wav"), out="song.wav")[0].stderr
    assert (tmp_path / "song.wav").read_text(encoding="utf-8") == LYRICS


def test_the_longest_lyrics_are_read_to_their_end(loaded):
    with pytest.raises(library.Error, match="lyrics are too long") as refusal:
        loaded.run(SHORT, lyrics="1" * 2048)
    room = 2 * 2048 - int(re.search(r"have (\d+) tokens", str(refusal.value))[1])
    first, second = (loaded.run(SHORT, lyrics="1" * (room - 1) + last)["audio"] for last in "12")
    assert not np.array_equal(first, second)


def test_a_request_depends_on_its_seed_and_not_on_the_last_request(loaded):
    first = loaded.run(SHORT, seed=1)
    assert (first["audio"].shape, first["sample_rate"]) == ((104, 2), SAMPLE_RATE)
    assert not np.array_equal(loaded.run(SHORT, seed=2)["audio"], first["audio"])
    with pytest.warns(UserWarning, match="takes no guidance"):
        loaded.run(SHORT, lyrics=LYRICS, guidance=7)
    assert np.array_equal(loaded.run(SHORT, seed=1)["audio"], first["audio"])


def test_text_that_spells_a_control_token_stays_text(loaded):
    with pytest.raises(library.Error, match="lyrics are too long"):
        loaded.run(SHORT, lyrics="<|endoftext|>" * 500)


def test_a_server_reads_no_file_that_a_client_names(serve, model, tmp_path):
    def post(port, **fields):
        request = urllib.request.Request(f"http://127.0.0.1:{port}/v1/run", json.dumps(SHORT | fields).encode())
        request.add_header("Content-Type", "application/json")
        with urllib.request.urlopen(request, timeout=600) as reply:
            return json.load(reply)["audio"]

    file, noise = tmp_path / "lyrics.txt", tmp_path / "noise.npy"
    np.save(noise, SONG.noise()[:13])
    with serve(model) as port:
        without_the_file = post(port, lyrics=str(file))
        file.write_text(LYRICS, encoding="utf-8")
        assert post(port, lyrics=str(file)) == without_the_file != post(port, lyrics=LYRICS)
        with pytest.raises(urllib.error.HTTPError, match="400"):
            post(port, noise=str(noise))


@pytest.mark.parametrize(
    ("file", "key", "value"),
    [
        ("transformer/config.json", "is_turbo", False),
        ("transformer/config.json", "attention_bias", True),
        ("transformer/config.json", "sliding_window", None),
        ("transformer/config.json", "layer_types", ["full_attention"]),
        ("transformer/config.json", "in_channels", 32),
        ("condition_encoder/config.json", "text_hidden_dim", 64),
        ("vae/config.json", "downsampling_ratios", [2, 5]),
        ("scheduler/scheduler_config.json", "num_train_timesteps", 1000),
        ("scheduler/scheduler_config.json", "stochastic_sampling", True),
    ],
)
def test_an_unsupported_setting_is_refused_by_name(sound, file, key, value, tmp_path):
    assert_refused(sound(folder=write_checkpoint(tmp_path / "model", {file: {key: value}})), file, key)
