"""What passes between processes."""

import json
import random
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pytest

from tests.support.jobs import OPTIONS
from tests.support.pictures import hazy_jpeg
from unhaze.batch.budget import PixelBudget
from unhaze.batch.estimates import EstimateResult, EstimateTask, Steadied, estimate_file
from unhaze.batch.file_task import FileTask, produce_output
from unhaze.core.file_result import FileResult
from unhaze.core.options import Options
from unhaze.errors import TemporaryError, TruncatedFileError, UnhazeError
from unhaze.storage import LocalStorage, StorageUnavailableError
from unhaze_workers.messages import Failure, MessageError, decode, decode_result, encode
from unhaze_workers.replicas.wire import FileCall, PictureCall, PictureReply


def message(value):
    return b"".join(encode(value))


def again(value):
    return decode(message(value), type(value))


def test_tasks_and_their_results_arrive_as_they_were_sent(tmp_path, fixed_dehazer):
    source, destination = LocalStorage(tmp_path / "in"), LocalStorage(tmp_path / "out", durable=True)
    name = "été \udcff.jpg"  # not UTF-8 on the disk
    source.write(name, hazy_jpeg(640, 480))
    options, steadied = replace(OPTIONS, strength=0.5, bands=(3, 2, 1)), Steadied("a", "b", bytes(range(256)))
    task = FileTask(source, destination, name, options, steadied=steadied)
    arrived = again(FileCall(task, False, "ann")).task
    assert (vars(arrived.source), vars(arrived.destination)) == (vars(source), vars(destination))
    assert replace(arrived, source=source, destination=destination) == task
    result = produce_output(task, fixed_dehazer, PixelBudget())
    assert again(result) == result

    arrived = again(FileCall(EstimateTask(source, name, options), True, "ann")).task
    assert type(arrived) is EstimateTask
    estimated = estimate_file(arrived, fixed_dehazer, PixelBudget())
    assert again(estimated).estimate.pack() == estimated.estimate.pack()
    assert again(EstimateResult(name, None)) == EstimateResult(name, None)


def test_a_picture_and_its_report_arrive_as_they_were_sent(fixed_dehazer):
    result = fixed_dehazer.process(hazy_jpeg(), "a.jpg", Options(strength=0))
    reply = PictureReply(result.data, result.report)
    assert again(reply) == reply
    assert again(reply).report.reason is result.report.reason
    assert any(part is result.data for part in encode(reply))


@pytest.mark.parametrize("dtype", ["u1", ">u2", "f2", "f4"])
def test_an_array_is_copied_neither_to_be_sent_nor_to_be_read(dtype):
    array = np.arange(105).reshape(5, 7, 3).astype(dtype)
    call = PictureCall(array, "a", Options(), 35, 1)
    assert np.shares_memory(np.asarray(encode(call)[1]), array)
    data = message(call)
    arrived = decode(data, PictureCall).picture
    assert np.shares_memory(arrived, np.frombuffer(data, np.uint8))
    assert (arrived.dtype, arrived.flags.aligned, arrived.tolist()) == (array.dtype, True, array.tolist())
    assert np.array_equal(again(replace(call, picture=array[::-1, :, ::2])).picture, array[::-1, :, ::2])


def test_a_new_field_needs_no_code_and_an_older_release_refuses_only_calls_that_use_it():
    @dataclass
    class Old:
        name: str

    @dataclass
    class New:
        name: str
        weights: np.ndarray | None = None
        notes: list[bytes] | None = None

    Old.__name__ = "New"
    new = New("a", np.ones(3), [b"", b"1"])
    assert (again(new).weights.tolist(), again(new).notes) == ([1, 1, 1], [b"", b"1"])
    assert decode(message(New("a")), Old) == decode_result(message(new), Old) == Old("a")
    with pytest.raises(MessageError):
        decode(message(new), Old)


def test_an_error_keeps_its_kind_code_and_message():
    away = StorageUnavailableError("S3 is away")
    away.retry_after = 3
    for sent, kind in (away, TemporaryError), (TruncatedFileError("a.jpg: cut"), TruncatedFileError):
        assert b"unhaze" not in message(Failure.of(sent))
        with pytest.raises(kind) as raised:
            decode_result(message(Failure.of(sent)), FileResult)
        assert (type(raised.value), raised.value.code, str(raised.value)) == (kind, sent.code, str(sent))
    assert again(Failure.of(away)).error().retry_after == 3


@pytest.mark.parametrize(
    "picture",
    [
        {"$array": [0, 8], "dtype": "|O", "shape": [1]},
        {"$array": [0, 8], "dtype": "|u1", "shape": [10**12]},
        {"$bytes": [0, 99]},
        {"$storage": 1},
    ],
)
def test_a_message_that_makes_no_sense_is_refused(picture):
    fields = {"picture": picture, "name": "a", "options": {}, "pixels": 1, "patience": 1}
    with pytest.raises(MessageError):
        decode(json.dumps({"kind": "PictureCall", "fields": fields}).encode() + b"\n" + bytes(8), PictureCall)


def test_a_damaged_message_is_a_value_of_the_kind_asked_for_or_one_of_our_errors(tmp_path):
    folder, chance = LocalStorage(tmp_path), random.Random(0)
    task = FileTask(folder, folder, "a.jpg", OPTIONS, steadied=Steadied("a", "b", b"field"))
    whole = message(FileCall(task, False, "ann"))
    for _ in range(2000):
        place = chance.randrange(len(whole))
        damaged = whole[:place] + chance.choice([b"", b"0", b'"', b"[", b"}", b"-"]) + whole[place + 1 :]
        with suppress(UnhazeError):
            assert isinstance(decode(damaged, FileCall), FileCall)
    with pytest.raises(MessageError):
        decode(whole, PictureCall)
