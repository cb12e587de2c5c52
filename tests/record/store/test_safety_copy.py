"""The safety copy by itself, on a folder laid out as the engine's, cut off at every step."""

import itertools
import os
import shutil

import pytest

from haltline.model.errors import InvalidError
from haltline.record.folders import delete
from haltline.record.store.safety_copy import SafetyCopy

TABLE = "store/abc/abc-123"
FILES = ("data.bin", "count.txt")


class CutOffError(BaseException):
    pass


def add(store, *parts):
    for part in parts:
        (store / TABLE / part).mkdir(parents=True)
        for name in FILES:
            (store / TABLE / part / name).write_text(part)


def drop(store, *parts):
    for part in parts:
        shutil.rmtree(store / TABLE / part)


def parts(store):
    """Insists that each is whole."""
    found = list((store / TABLE).iterdir())
    assert all((part / name).read_text() == part.name for part in found for name in FILES)
    return {part.name for part in found}


def restart(store):
    copy = SafetyCopy(store)
    copy.end()
    copy.begin()


def refuse():
    raise OSError("a write failed")


@pytest.fixture
def running(tmp_path):
    """Makes a store whose engine has merged two parts, and taken a third, since the copy was made."""
    numbers = itertools.count()

    def make():
        store = tmp_path / str(next(numbers))
        add(store, "p_1_1", "p_2_2")
        copy = SafetyCopy(store)
        copy.begin()
        add(store, "p_1_2", "p_3_3")
        drop(store, "p_1_1", "p_2_2")
        return store, copy

    return make


def cut_off(work, at, monkeypatch):
    """Run `work` as far as its change number `at`. Say whether it got to its end."""
    changes = itertools.count()

    def counted(real):
        def call(*arguments, **options):
            if next(changes) >= at:
                raise CutOffError
            return real(*arguments, **options)

        return call

    with monkeypatch.context() as patch:
        for name in ("link", "fsync", "replace", "mkdir", "unlink", "rmdir"):
            patch.setattr(os, name, counted(getattr(os, name)))
        try:
            work()
        except CutOffError:
            return False
    return True


def after_each_crash(prepare, monkeypatch):
    """The parts after a restart, for a crash at each step of some work and lastly for none.

    `prepare` makes a store, and returns it with that work.
    """
    found, finished = [], False
    while not finished:
        store, work = prepare()
        finished = cut_off(work, len(found), monkeypatch)
        restart(store)
        found.append(parts(store))
    assert len(found) > 11
    return found


def test_a_crash_while_it_advances_leaves_the_old_parts_or_the_new(running, monkeypatch):
    def prepare():
        store, copy = running()
        return store, lambda: copy.advance(lambda: None)

    *crashed, finished = after_each_crash(prepare, monkeypatch)
    assert all(each in ({"p_1_1", "p_2_2"}, {"p_1_2", "p_3_3"}) for each in crashed)
    assert finished == {"p_1_2", "p_3_3"}


def test_a_crash_while_it_goes_back_loses_nothing(running, monkeypatch):
    def prepare():
        store, _ = running()
        return store, SafetyCopy(store).end

    assert all(each == {"p_1_1", "p_2_2"} for each in after_each_crash(prepare, monkeypatch))


def test_half_a_first_copy_is_never_gone_back_to(tmp_path, monkeypatch):
    numbers = itertools.count()

    def prepare():
        add(store := tmp_path / str(next(numbers)), "p_1_1", "p_2_2")
        return store, SafetyCopy(store).begin

    assert all(each == {"p_1_1", "p_2_2"} for each in after_each_crash(prepare, monkeypatch))


def test_what_nobody_vouches_for_is_undone(running):
    store, copy = running()
    with pytest.raises(OSError, match="a write failed"):
        copy.advance(refuse)
    copy.end()
    assert parts(store) == {"p_1_1", "p_2_2"}


def test_a_part_that_the_engine_deletes_meanwhile_is_not_copied_in_half(running, monkeypatch):
    store, copy = running()
    link = os.link

    def link_then_merge(source, target):
        link(source, target)
        if source.parent.name == "p_3_3":
            add(store, "p_1_3")
            drop(store, "p_1_2", "p_3_3")

    monkeypatch.setattr(os, "link", link_then_merge)
    copy.advance(lambda: None)
    copy.end()
    assert parts(store) == {"p_1_3"}


def test_unfinished_parts_are_not_copied_and_detached_ones_are_left_alone(running):
    store, copy = running()
    add(store, "tmp_merge_p_1_3", "delete_tmp_p_1_1")
    copy.advance(lambda: None)
    add(store, "detached")
    copy.end()
    assert parts(store) == {"p_1_2", "p_3_3", "detached"}


def refused(store):
    before = sorted(store.rglob("*"))
    with pytest.raises(InvalidError, match="incomplete, or is left over"):
        restart(store)
    assert sorted(store.rglob("*")) == before
    shutil.rmtree(store / "safety")  # as the message advises
    restart(store)
    assert parts(store) == {"p_1_2", "p_3_3"}


@pytest.mark.parametrize("deleted", ["safety.id", "safety/[0-9a-f]*", "safety/*/data.bin"])
def test_a_copy_that_lacks_something_is_neither_gone_back_to_nor_deleted(running, deleted):
    store, _ = running()
    for path in list(store.glob(deleted)):
        delete(path)
    refused(store)


def test_a_copy_that_somebody_emptied_deletes_nothing(running):
    store, _ = running()
    for path in list(store.glob("safety/*")):
        delete(path)
    restart(store)
    assert parts(store) == {"p_1_2", "p_3_3"}


def test_a_stale_copy_that_a_move_left_behind_is_not_gone_back_to(running, tmp_path):
    store, copy = running()
    moved = shutil.copytree(store, tmp_path / "moved")
    copy.advance(lambda: None)
    copy.end()
    refused(shutil.copytree(store, moved, dirs_exist_ok=True))


def test_a_manifest_cannot_lead_out_of_the_store(running):
    store, _ = running()
    manifest = store / "safety/manifest.json"
    manifest.write_text(manifest.read_text().replace(f"{TABLE}/p_1_1", "store/../../outside"))
    refused(store)


def test_a_folder_that_cannot_be_read_is_not_taken_for_an_empty_one(running, monkeypatch):
    store, copy = running()
    listdir = os.listdir

    def failing(folder):
        if folder.name == "abc":
            raise PermissionError
        return listdir(folder)

    with monkeypatch.context() as patch:
        patch.setattr(os, "listdir", failing)
        for step in (lambda: copy.advance(lambda: None), copy.end):
            with pytest.raises(PermissionError):
                step()
    copy.end()
    assert parts(store) == {"p_1_1", "p_2_2"}
