"""The hub, against a server on this machine that also stands in for GitHub."""

import hashlib
import http.server
import io
import json
import sys
import threading
import types
import zipfile
from urllib.error import HTTPError, URLError

import pytest
import torch

import clorch
from clorch import hub
from clorch.hub import _downloads, _github
from clorch.utils import model_zoo
from tests.oracle import assert_matches, fail_alike

HUBCONF = '''
dependencies = ["json"]
def scaled(x, by=2):
    """Multiplies."""
    from hub_test_helper import FACTOR
    return x * by * FACTOR
def _hidden(): pass
'''


def zipped(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, member in files.items():
            archive.writestr(name, member)
    return content.getvalue()


def saved(content):
    file = io.BytesIO()
    torch.save(content, file)
    return file.getvalue()


@pytest.fixture
def site(tmp_path, monkeypatch):
    files, requests = {}, []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            content = files.get(self.path, b"[]" if "page=" in self.path else None)
            self.send_response(404 if content is None else 200)
            self.send_header("Content-Length", len(content or b"") + ("short" in self.path))
            self.end_headers()
            self.wfile.write(content or b"")

        def log_message(self, *arguments):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("TORCH_HOME", str(tmp_path))
        monkeypatch.delenv("GITHUB_TOKEN", raising=False)
        monkeypatch.setattr(_github, "_SITE", url)
        monkeypatch.setattr(_github, "_API", url)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield types.SimpleNamespace(url=url, files=files, requests=requests)
        server.shutdown()
    sys.modules.pop("hub_test_helper", None)


@pytest.fixture
def repository(site):
    archive = zipped({"top/hubconf.py": HUBCONF, "top/hub_test_helper.py": "FACTOR = 10"})
    heads = [{"name": name, "commit": {"sha": "abc123"}} for name in ("master", "fix/it")]
    site.files |= {f"/owner/models/zipball/{ref}": archive for ref in ("master", "fix/it", "abc", "forked")}
    site.files["/repos/owner/models/branches?per_page=100&page=1"] = json.dumps(heads).encode()
    return site


def test_folders(monkeypatch):
    monkeypatch.delenv("TORCH_HOME", raising=False)
    for variable in ("UNRELATED", "XDG_CACHE_HOME", "TORCH_HOME"):
        monkeypatch.setenv(variable, f"~/{variable}")
        assert hub.get_dir() == torch.hub.get_dir()
    monkeypatch.setattr(_downloads, "_chosen_dir", None)
    hub.set_dir("/elsewhere")
    assert hub.get_dir() == "/elsewhere"


def test_weights_are_checked_fetched_once_and_shared_with_pytorch(site):
    state = torch.nn.Linear(2, 3).state_dict()
    path = f"/net-{hashlib.sha256(saved(state)).hexdigest()[:8]}.pth?version=1"
    site.files[path] = saved(state)
    assert_matches(hub.load_state_dict_from_url(site.url + path, check_hash=True), state)
    assert model_zoo.load_url(site.url + path, map_location="meta")["bias"].is_meta
    torch.hub.load_state_dict_from_url(site.url + path)
    assert site.requests == [path]


def test_a_kept_file_is_checked_too(site, tmp_path):
    name = f"net-{hashlib.sha256(saved(1)).hexdigest()[:8]}.pth"
    (tmp_path / name).write_bytes(saved(1))
    assert hub.load_state_dict_from_url(f"{site.url}/{name}", tmp_path, check_hash=True) == 1
    (tmp_path / name).write_bytes(saved(2))
    with pytest.raises(RuntimeError, match=f"hash of .*{name} should start with"):
        hub.load_state_dict_from_url(f"{site.url}/{name}", tmp_path, check_hash=True)
    assert hub.load_state_dict_from_url(f"{site.url}/{name}", tmp_path) == 2 and not site.requests


def test_a_zipped_file_under_another_name(site, tmp_path):
    site.files["/get"] = zipped({"inner.pth": saved({"a": torch.ones(1)})})
    assert hub.load_state_dict_from_url(f"{site.url}/get", tmp_path / "mine", file_name="a.zip")["a"].tolist() == [1]
    assert [path.name for path in (tmp_path / "mine").iterdir()] == ["a.zip"]


def test_a_zipped_file_may_not_expand_without_limit(site):
    packed = bytearray(zipped({"inner.pth": saved({})}))
    size_in_directory = packed.rindex(b"PK\1\2") + 24
    packed[size_in_directory : size_in_directory + 4] = (1 << 30).to_bytes(4, "little")
    site.files["/large.zip"] = bytes(packed)
    with pytest.raises(RuntimeError, match="past the limit of 100 times"):
        hub.load_state_dict_from_url(f"{site.url}/large.zip", weights_only=True)


def test_refused_weights_fail_as_in_pytorch(site, tmp_path):
    site.files |= {"/net-0000.pth": saved({}), "/code.pth": saved(types.SimpleNamespace())}
    fail_alike(lambda lib: lib.hub.load_state_dict_from_url(f"{site.url}/net-0000.pth", check_hash=True), "0000")
    fail_alike(lambda lib: lib.hub.load_state_dict_from_url(f"{site.url}/absent.pth"), "404")
    assert not list((tmp_path / "hub/checkpoints").iterdir())
    fail_alike(lambda lib: lib.hub.load_state_dict_from_url(f"{site.url}/code.pth", weights_only=True))


def test_a_failed_download_keeps_the_old_file(site, tmp_path):
    site.files |= {"/new": b"new", "/short": b"ne"}
    target = tmp_path / "file"
    target.write_bytes(b"old")
    for path, prefix, error in (("/new", "00", RuntimeError), ("/short", None, RuntimeError), ("/no", None, HTTPError)):
        with pytest.raises(error):
            hub.download_url_to_file(site.url + path, target, prefix)
    assert (target.read_bytes(), list(tmp_path.iterdir())) == (b"old", [target])
    hub.download_url_to_file(f"{site.url}/new", target, hashlib.sha256(b"new").hexdigest())
    assert target.read_bytes() == b"new"


def test_a_repository_is_fetched_once_and_works_offline(repository, tmp_path, monkeypatch):
    path = list(sys.path)
    assert hub.load("owner/models", "scaled", 3, by=4, trust_repo=True) == 120
    assert (hub.list("owner/models"), hub.help("owner/models", "scaled")) == (["scaled"], "Multiplies.")
    assert repository.requests.count("/owner/models/zipball/master") == 1 and sys.path == path
    assert sorted(entry.name for entry in (tmp_path / "hub").iterdir()) == ["owner_models_master", "trusted_list"]

    def offline(url):
        raise URLError("offline")

    monkeypatch.setattr(_github, "open_url", offline)
    assert hub.load("owner/models", "scaled", 1) == 20
    with pytest.raises(RuntimeError, match="no copy of owner/other"):
        hub.list("owner/other")


def test_force_reload_replaces_the_copy_only_with_a_whole_one(repository):
    hub.list("owner/models", trust_repo=True)
    repository.files["/owner/models/zipball/master"] = b"damaged"
    with pytest.raises(zipfile.BadZipFile):
        hub.list("owner/models", force_reload=True)
    assert hub.list("owner/models") == ["scaled"]
    repository.files["/owner/models/zipball/master"] = zipped({"top/hubconf.py": "def newer(): pass"})
    assert hub.list("owner/models", force_reload=True) == ["newer"]


def test_nothing_is_fetched_until_the_user_trusts_it(repository, monkeypatch):
    answers = ["", "y", "n"]
    monkeypatch.setattr("builtins.input", lambda prompt: answers.pop(0))
    with pytest.raises(RuntimeError, match="not trusted"):
        hub.list("owner/models:master")
    assert not repository.requests
    assert hub.list("owner/models:master") == hub.list("owner/models:fix/it") == ["scaled"]
    with pytest.raises(RuntimeError, match="not trusted"):
        hub.list("owner/models:master", trust_repo=False)


def test_a_ref_must_be_the_repositorys_own(repository):
    assert hub.list("owner/models:abc", trust_repo=True) == ["scaled"]
    with pytest.raises(ValueError, match="forked is no branch"):
        hub.list("owner/models:forked")
    assert hub.list("owner/models:forked", skip_validation=True) == ["scaled"]


def test_local_folders_and_misuse(site, tmp_path):
    (tmp_path / "hubconf.py").write_text("def one(): return 1\nnumber = 2")
    assert hub.load(tmp_path, "one", source="local") == 1
    fail_alike(lambda lib: lib.hub.load(str(tmp_path), "number", source="local"), "There are: one")
    fail_alike(lambda lib: lib.hub.load(str(tmp_path / "absent"), "one", source="local"))
    fail_alike(lambda lib: lib.hub.load(str(tmp_path), "one", source="disk"))
    (tmp_path / "hubconf.py").write_text("dependencies = ['no_such_package']")
    fail_alike(lambda lib: lib.hub.load(str(tmp_path), "one", source="local"), "no_such_package")
    with pytest.raises(ValueError, match="owner/name"):
        hub.list("models")


def test_torchvisions_repository_is_clorch_vision(site):
    with clorch.device("meta"):
        model = hub.load("pytorch/vision:v0.10.0", "resnet18", num_classes=3)
    assert isinstance(model, clorch.vision.models.ResNet) and model.fc.out_features == 3 and not site.requests
