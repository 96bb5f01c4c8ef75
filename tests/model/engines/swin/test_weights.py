import urllib.error
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file
from torchvision.models.video import Swin3D_T_Weights, swin3d_t

from substitch.core.errors import InputError
from substitch.core.settings import resolve_settings
from substitch.model.engines import pretrained
from substitch.model.engines.swin.weights import load_initial_weights


@pytest.fixture
def torch_home(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))


def test_kinetics_weights_come_from_torchvision_once(torch_home, monkeypatch):
    stock, requests = swin3d_t().state_dict(), []

    def download_file(url, path, progress):
        requests.append(url)
        torch.save(stock, path)

    monkeypatch.setattr(torch.hub, "download_url_to_file", download_file)
    monkeypatch.setattr(pretrained, "compute_file_digest", lambda _: "7615ae03".ljust(64, "0"))
    load_initial_weights(resolve_settings("paper"))
    loaded = load_initial_weights(resolve_settings("paper"))
    assert requests == [Swin3D_T_Weights.KINETICS400_V1.url]
    assert all(name.startswith("head") or "index" in name for name in stock.keys() - loaded.keys())
    assert all(torch.equal(tensor, stock[name]) for name, tensor in loaded.items())


def test_a_failed_download_is_refused_with_no_fallback(torch_home, monkeypatch):
    def download_file(*_, progress):
        raise urllib.error.URLError("no route")

    monkeypatch.setattr(torch.hub, "download_url_to_file", download_file)
    with pytest.raises(InputError, match=r"could not be downloaded.*--weights"):
        load_initial_weights(resolve_settings("paper"))


@pytest.mark.parametrize("save_weights", [torch.save, save_file])
def test_a_local_file_loads_in_either_format_under_any_name(toy_builder, tmp_path, save_weights):
    stock = toy_builder().state_dict()
    save_weights(stock, tmp_path / "local")
    loaded = load_initial_weights(resolve_settings("paper", weights=tmp_path / "local"))
    assert torch.equal(loaded["features.2.1.mlp.0.weight"], stock["features.2.1.mlp.0.weight"])


@pytest.mark.parametrize(
    ("write_file", "message"),
    [
        (lambda path, builder: None, "no such file"),
        (lambda path, builder: path.write_bytes(b""), "damaged"),
        (lambda path, builder: path.write_text("<html>Not found</html>"), "damaged"),
        (lambda path, builder: torch.save({"path": Path("a")}, path), "damaged"),
        (lambda path, builder: torch.save([1, 2], path), "not a state dict"),
        (lambda path, builder: torch.save(builder(embed_dim=8).state_dict(), path), "do not match"),
    ],
)
def test_an_unusable_file_is_refused_by_name(toy_builder, tmp_path, write_file, message):
    write_file(tmp_path / "start.pth", toy_builder)
    with pytest.raises(InputError, match=rf"start\.pth.*{message}"):
        load_initial_weights(resolve_settings("paper", weights=tmp_path / "start.pth"))


def test_weights_from_the_other_source_are_refused(toy_builder, tmp_path):
    torch.save(toy_builder().state_dict(), tmp_path / "start.pth")
    with pytest.raises(InputError, match=r"swin\.pretrained=kinetics"):
        load_initial_weights(resolve_settings("paper-small", weights=tmp_path / "start.pth"))


def test_kinetics_weights_with_a_wrong_digest_are_not_cached(torch_home, tmp_path, monkeypatch):
    monkeypatch.setattr(
        torch.hub, "download_url_to_file", lambda _, path, progress: Path(path).write_text("junk")
    )
    with pytest.raises(InputError, match="Expected SHA-256 7615ae03"):
        load_initial_weights(resolve_settings("paper"))
    assert not list(tmp_path.rglob("*.pth"))


def test_an_unusable_torch_home_is_named(torch_home, tmp_path):
    (tmp_path / "torch").touch()
    with pytest.raises(InputError, match=r"cache directory.*Not a directory.*TORCH_HOME"):
        load_initial_weights(resolve_settings("paper"))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("save_weights", [torch.save, save_file])
def test_half_precision_weights_load_as_float32(toy_builder, tmp_path, save_weights, dtype):
    stock = toy_builder().to(dtype).state_dict()
    save_weights(stock, tmp_path / "local")
    loaded = load_initial_weights(resolve_settings("paper", weights=tmp_path / "local"))
    assert {tensor.dtype for tensor in loaded.values()} == {torch.float32}
    assert all(torch.equal(tensor, stock[name].float()) for name, tensor in loaded.items())
