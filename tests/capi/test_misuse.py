"""Calls that only C can make. Each must fail with a message, and write nothing."""

import ctypes
import json

import pytest

from cosmos3_checkpoint import write_checkpoint
from tachy import Error, _native
from tachy._native import Field, Listener, Picture, ProgressListener, VideoActions, check


def extents(*values):
    return (ctypes.c_int64 * len(values))(*values)


@pytest.fixture(scope="module")
def library():
    return _native.library()


@pytest.fixture(scope="module")
def handle(library, small):
    loaded = ctypes.c_void_p()
    check(library.tachy_policy_load(bytes(small), (ctypes.c_char_p * 3)(b"device=cpu", b"quiet=true"), loaded))
    yield loaded
    library.tachy_policy_free(loaded)


@pytest.mark.parametrize(
    ("field", "message"),
    [
        (Field(), "name is NULL"),
        (Field(b"state"), "'state' has no type"),
        (Field(b"prompt", b"text"), "has no data"),
        (Field(b"prompt", b"text", b"a", 1, extents(1)), "rank is 0"),
        (Field(b"prompt", b"bytes", b"a"), "rank 1"),
        (Field(b"prompt", b"bytes", b"a", 1, extents(-1)), "negative extent"),
        (Field(b"state", b"<f4", b"1234", 1), "no shape"),
        (Field(b"state", b"<f4", b"1234", 2**40, extents(1)), "the limit is 64"),
        (Field(b"base_0_rgb", b"uint8", b"123", 3, extents(1, 1, 3)), "base_0_rgb"),
        (Field(b"base_0_rgb", b"|u1", b"123", 3, extents(2**62, 2**62, 3)), "base_0_rgb"),
    ],
)
def test_bad_field(library, handle, field, message):
    actions = (ctypes.c_float * 350)()
    with pytest.raises(Error, match=message):
        check(library.tachy_policy_act(handle, field, 1, actions, 350))
    assert not any(actions)


def test_bad_batch(library, handle):
    actions, counts = (ctypes.c_float * 700)(), (ctypes.c_size_t * 2)(0, 1)
    for arguments, message in [
        ((None, None, counts, 2, actions, 700), "policy is NULL"),
        ((handle, None, None, 2, actions, 700), "field_counts is NULL"),
        ((handle, None, counts, 2, None, 700), "actions is NULL"),
        ((handle, None, counts, 2, actions, 699), "room for 699 floats; expected 350 for each of 2 rows"),
        ((handle, None, counts, 2**63, actions, 700), "room for 700 floats"),
        ((handle, None, counts, 2, actions, 700), "row 1: fields is NULL"),
        ((handle, Field(b"prompt", b"text", b"go"), counts, 2, actions, 700), "row 0: there is no image"),
    ]:
        with pytest.raises(Error, match=message):
            check(library.tachy_policy_act_batch(*arguments))
    assert not any(actions)


def test_bad_arguments(library, handle):
    actions = (ctypes.c_float * 350)()
    for arguments, message in [
        ((None, None, 0, actions, 350), "policy is NULL"),
        ((handle, None, 1, actions, 350), "fields is NULL"),
        ((handle, None, 0, None, 350), "actions is NULL"),
        ((handle, None, 0, actions, 349), "room for 349 floats; expected 350"),
        ((handle, None, 0, actions, 350), "there is no image"),
    ]:
        with pytest.raises(Error, match=message):
            check(library.tachy_policy_act(*arguments))


def test_a_description_needs_no_load(library, handle, small):
    text = ctypes.c_char_p()
    check(library.tachy_policy_describe(bytes(small), None, text))
    described, loaded = (json.loads(each)["tachy"] for each in (text.value, library.tachy_policy_metadata(handle)))
    assert described | {"identity": None} == loaded | {"identity": None}
    with pytest.raises(Error, match="not trained with an rtc_training_max_delay"):
        check(library.tachy_policy_describe(bytes(small), (ctypes.c_char_p * 2)(b"rtc_mode=trained"), text))
    assert text.value is None
    with pytest.raises(Error, match="metadata is NULL"):
        check(library.tachy_policy_describe(bytes(small), None, None))


def test_a_failed_load_leaves_null(library):
    loaded = ctypes.c_void_p(1)
    with pytest.raises(Error, match="model is NULL"):
        check(library.tachy_policy_load(None, None, loaded))
    assert loaded.value is None
    assert library.tachy_policy_metadata(loaded) == b"{}"
    library.tachy_policy_free(loaded)


@pytest.fixture(scope="module")
def chat(library, language_model):
    loaded = ctypes.c_void_p()
    check(library.tachy_chat_load(bytes(language_model), (ctypes.c_char_p * 3)(b"device=cpu", b"quiet=true"), loaded))
    yield loaded
    library.tachy_chat_free(loaded)


def test_bad_arguments_of_a_chat(library, chat):
    for handle, request, message in [
        (None, b"{}", "chat is NULL"),
        (chat, None, "request is NULL"),
        (chat, b"Hello", "the request is not valid JSON"),
    ]:
        reply = ctypes.c_char_p(b"stale")
        with pytest.raises(Error, match=message):
            check(library.tachy_chat_answer(handle, request, Listener(), None, reply))
        assert reply.value is None
    with pytest.raises(Error, match="reply is NULL"):
        check(library.tachy_chat_answer(chat, b"{}", Listener(), None, None))


def test_a_listener_that_asks_its_own_chat_is_refused_and_may_stop_it(library, chat):
    request, reply, errors = b'{"raw_prompt": "It"}', ctypes.c_char_p(), []

    def listen(*_):
        library.tachy_chat_answer(chat, request, Listener(), None, ctypes.c_char_p())
        errors.append(library.tachy_last_error())
        return 0

    check(library.tachy_chat_answer(chat, request, Listener(listen), None, reply))
    assert errors == [b"a listener cannot ask the model that it listens to"]
    assert b'"end":"cancelled"' in reply.value


@pytest.fixture(scope="module")
def video_model(library, tmp_path_factory):
    loaded, options = (
        ctypes.c_void_p(),
        (ctypes.c_char_p * 5)(b"device=cpu", b"quiet=true", b"chunk=4", b"resolution=256"),
    )
    check(library.tachy_video_model_load(bytes(write_checkpoint(tmp_path_factory.mktemp("cosmos3"))), options, loaded))
    yield loaded
    library.tachy_video_model_free(loaded)


FRAMES = Field(b"video", b"|u1", bytes(5 * 16 * 16 * 3), 4, extents(5, 16, 16, 3))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ([], "no 'video'"),
        ([FRAMES, FRAMES], "'video' twice"),
        ([FRAMES, Field(b"task", b"text", b"a")], "no field 'task'"),
        ([Field(b"video", b"bytes", b"a\0b", 1, extents(3))], "holds a NUL"),
        ([Field(b"video", b"|u1", b"123", 4, extents(2**62, 2**62, 1, 3))], "expected row-major uint8 .* a path"),
        ([Field(b"video", b"|u1", b"123", 4, extents(5, 16, 16, 3), extents(0, 0, 0, 1))], "row-major"),
    ],
)
def test_bad_fields_of_a_video_model(library, video_model, fields, message):
    actions, array = VideoActions(steps=1), (Field * len(fields))(*fields)
    with pytest.raises(Error, match=message):
        check(library.tachy_video_model_infer(video_model, array, len(fields), ProgressListener(), None, actions))
    assert actions.steps == 0


def test_bad_arguments_of_a_video_model(library, video_model):
    for handle, actions, message in [
        (None, VideoActions(), "video_model is NULL"),
        (video_model, None, "actions is NULL"),
    ]:
        with pytest.raises(Error, match=message):
            check(library.tachy_video_model_infer(handle, FRAMES, 1, ProgressListener(), None, actions))


def test_a_listener_that_asks_its_own_video_model_is_refused_and_may_stop_it(library, video_model):
    errors = []

    def listen(*_):
        library.tachy_video_model_infer(video_model, FRAMES, 1, ProgressListener(), None, VideoActions())
        errors.append(library.tachy_last_error())
        return 0

    with pytest.raises(Error, match="stopped the request after 0 of 1"):
        check(library.tachy_video_model_infer(video_model, FRAMES, 1, ProgressListener(listen), None, VideoActions()))
    assert errors == [b"a listener cannot ask the model that it listens to"]


def test_misuse_of_a_painter(library, flux):
    painter, picture, prompt = ctypes.c_void_p(), Picture(width=1), Field(b"prompt", b"text", b"A fox")
    check(library.tachy_painter_load(bytes(flux("klein")), None, painter))
    for handle, fields, out, message in [
        (None, [prompt], picture, "painter is NULL"),
        (painter, [prompt], None, "picture is NULL"),
        (painter, [], picture, "no 'prompt'"),
        (painter, [prompt, prompt], picture, "'prompt' twice"),
        (painter, [prompt, Field(b"size", b"text", b"16x16")], picture, "no field 'size'"),
        (painter, [prompt, Field(b"latents", b"<f4", b"1234", 2, extents(2**62, 2**62))], picture, "expected floats"),
    ]:
        array = (Field * len(fields))(*fields)
        with pytest.raises(Error, match=message):
            check(library.tachy_painter_draw(handle, array, len(fields), ProgressListener(), None, out))
    assert picture.width == 0
    library.tachy_painter_free(painter)


def test_misuse_of_any_model(library):
    model, outputs, count = ctypes.c_void_p(1), ctypes.POINTER(_native.Output)(), ctypes.c_size_t(1)
    with pytest.raises(Error, match="model is NULL"):
        check(library.tachy_model_load(None, None, model))
    assert (model.value, library.tachy_model_description(model)) == (None, b"{}")
    with pytest.raises(Error, match="address is NULL"):
        check(library.tachy_model_load(b"demo", None, None))

    check(library.tachy_model_load(b"demo", (ctypes.c_char_p * 3)(b"device=cpu", b"quiet=true"), model))
    for arguments, message in [
        ((None, None, 0, outputs, count), "model is NULL"),
        ((model, None, 1, outputs, count), "fields is NULL"),
        ((model, None, 0, None, count), "outputs is NULL"),
        ((model, None, 0, outputs, None), "output_count is NULL"),
        ((model, None, 0, outputs, count), "there is no image"),
    ]:
        with pytest.raises(Error, match=message):
            check(library.tachy_model_run(*arguments))
    assert count.value == 0
    none = ctypes.c_size_t(0)
    with pytest.raises(Error, match="only a compiled graph has entry points"):
        check(library.tachy_model_run_entry(model, b"act", None, none, ctypes.byref(outputs), ctypes.byref(count)))
    library.tachy_model_free(model)
