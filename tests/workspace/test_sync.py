import json
import os
import random
import shutil
import socket
import threading

import pytest

from sandboxer.workspace.local_tree import CopyTree, HostTree
from sandboxer.workspace.staging import Staging
from sandboxer.workspace.sync import Sync
from sandboxer.workspace.tree import Change, Entry


def revive(change):
    path, *entries = change
    return Change(path, *(entry and Entry(*entry) for entry in entries))


def serve(tree, stream):
    methods = {
        "changes": tree.changes,
        "read": lambda path: b"".join(tree.read(path)).hex(),
        "apply": lambda change, data: tree.apply(revive(change), [bytes.fromhex(data)]),
    }
    for method, *arguments in map(json.loads, stream):
        print(json.dumps(methods[method](*arguments)), file=stream, flush=True)


class RemoteTree:
    def __init__(self, stream):
        self.stream = stream

    def call(self, *request):
        print(json.dumps(request), file=self.stream, flush=True)
        return json.loads(self.stream.readline())

    def changes(self):
        return list(map(revive, self.call("changes")))

    def read(self, path):
        return [bytes.fromhex(self.call("read", path))]

    def apply(self, change, data):
        self.call("apply", change, b"".join(data).hex())


def test_the_copy_can_sit_across_a_stream(project, tmp_path):
    project.write("d/a", "from the host")
    (tmp_path / "far").mkdir()
    staging = Staging(project.state)
    host, far = HostTree(str(project.root), staging, 1000), CopyTree(str(tmp_path / "far"), staging, 1000)
    host.focus(frozenset({""}), frozenset())
    here, there = socket.socketpair()
    with here, there, here.makefile("rw") as near_end, there.makefile("rw") as far_end:
        server = threading.Thread(target=serve, args=(far, far_end), daemon=True)
        server.start()
        sync = Sync(host, RemoteTree(near_end))
        sync.pull_host()
        sync.carry_in()
        (tmp_path / "far/d/a").rename(tmp_path / "far/b")
        outcome = sync.carry_out(lambda *_: {})
        here.shutdown(socket.SHUT_WR)
        server.join()
    for resource in (host, far, staging):
        resource.close()
    assert (outcome, project.read("b")) == ((["b", "d/a"], {}), "from the host")


def snapshot(root):
    return {path.relative_to(root): path.is_dir() or path.read_text() for path in root.rglob("*")}


def scramble(root, chance):
    for _ in range(chance.randrange(6)):
        path, other = (root.joinpath(*chance.choices("abc", k=chance.randint(1, 3))) for _ in range(2))
        try:
            match chance.randrange(5):
                case 0:
                    path.mkdir(parents=True)
                case 1 | 2:
                    path.write_text(str(chance.randrange(100)))
                case 3:
                    path.rename(other)
                case 4:
                    (shutil.rmtree if path.is_dir() else os.unlink)(path)
        except OSError:
            continue


@pytest.mark.usefixtures("either_watcher")
@pytest.mark.parametrize("seed", range(4))
def test_random_edits_arrive_exactly_and_never_cover_the_hosts(project, seed):
    chance = random.Random(seed)
    view = project.access(".")
    copy = project.copy_of(view)
    for _ in range(150):
        scramble(project.root, chance)
        with view.run() as result:
            before = snapshot(project.root)
            assert snapshot(copy) == before
            scramble(copy, chance)
            if chance.random() < 0.5:
                scramble(project.root, chance)
            hooks, hosts = snapshot(copy), snapshot(project.root)
        after = snapshot(project.root)
        if hosts == before:
            assert (after, result.refused) == (hooks, [])
        assert all(after.get(path) == held for path, held in hosts.items() if before.get(path) != held)
