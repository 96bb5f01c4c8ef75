import pytest
import torch
from torchvision.models.video import swin3d_t

from substitch.core.settings.swin import SwinSettings
from substitch.model.engines.swin.network import build_network, preprocess_clips


def build_fast_copy(stock, **settings):
    weights = {name: p.detach().clone() for name, p in stock.named_parameters()}
    return build_network(SwinSettings(**settings), stock.num_classes, weights)


def amplify_attention(stock):
    """Scale up the attention weights and biases, so that errors in attention affect the output."""
    with torch.no_grad():
        for name, parameter in stock.named_parameters():
            if name.endswith(("bias_table", "qkv.bias")):
                parameter.normal_()
            elif ".attn." in name:
                parameter.mul_(3)
    return stock


def test_swin_t_gives_stock_torchvisions_outputs_on_the_papers_clip():
    torch.manual_seed(0)
    stock = amplify_attention(swin3d_t(num_classes=5)).eval()
    fast, clip = build_fast_copy(stock).eval(), torch.randn(1, 3, 16, 224, 224)
    with torch.no_grad():
        expected = stock(clip)
        torch.testing.assert_close(fast(clip), expected, atol=1e-5, rtol=0)
    for name, index in stock.named_buffers():
        assert torch.equal(fast.get_buffer(name), index)


@pytest.mark.parametrize(
    "shape",
    [(16, 56, 56), (4, 72, 40), (20, 32, 32), (2, 16, 16)],
    ids=["full windows", "padded", "shifted in time", "clipped windows"],
)
@pytest.mark.parametrize("recompute", [False, True])
def test_outputs_and_gradients_agree_with_stock(toy_builder, shape, recompute):
    stock = amplify_attention(toy_builder(num_classes=3)).train()
    fast, clips = build_fast_copy(stock, recompute=recompute).train(), torch.randn(2, 3, *shape)
    outputs = []
    for network in (stock, fast):
        torch.manual_seed(1)  # gives both the same stochastic depth masks
        outputs.append(network(clips))
        outputs[-1].square().sum().backward()
    torch.testing.assert_close(*outputs, atol=1e-5, rtol=0)
    for name, parameter in stock.named_parameters():
        gradient, scale = fast.get_parameter(name).grad, parameter.grad.abs().max()
        torch.testing.assert_close(gradient, parameter.grad, atol=1e-3 * scale + 1e-9, rtol=0)
    with torch.no_grad():
        torch.testing.assert_close(fast.eval()(clips), stock.eval()(clips), atol=1e-5, rtol=0)


def test_bfloat16_stays_close_to_stock_float32(toy_builder):
    stock, clips = (
        amplify_attention(toy_builder(num_classes=3)).eval(),
        torch.randn(2, 3, 16, 56, 56),
    )
    with torch.no_grad():
        expected, actual = stock(clips), build_fast_copy(stock).bfloat16().eval()(clips.bfloat16())
    assert (actual - expected).norm() < 0.03 * expected.norm()


def test_loading_weights_invalidates_the_bias_cache(toy_builder):
    first, second = (amplify_attention(toy_builder(num_classes=3)).eval() for _ in range(2))
    fast, clips = build_fast_copy(first).eval(), torch.randn(1, 3, 4, 32, 32)
    with torch.no_grad():
        fast(clips)
        fast.load_state_dict(second.state_dict())
        torch.testing.assert_close(fast(clips), second(clips), atol=1e-5, rtol=0)


def test_a_clipped_window_has_correct_relative_positions(toy_builder):
    stock = toy_builder(num_classes=3)
    full_index = stock.features[0][0].attn.relative_position_index.view(8, 7, 7, 8, 7, 7)
    index = build_fast_copy(stock, image_size=16).features[0][0].attn.relative_position_index
    assert torch.equal(index[:128, :128], full_index[:, :4, :4, :, :4, :4].reshape(128, 128))


def test_frozen_stages_do_not_require_gradients(toy_builder):
    fast = build_fast_copy(toy_builder(num_classes=3), frozen_stages=1)
    frozen = {name for name, p in fast.named_parameters() if not p.requires_grad}
    names = (name for name, _ in fast.named_parameters())
    assert frozen == {name for name in names if name.startswith(("patch_embed", "features.0."))}


def test_every_tensor_follows_the_network_to_another_device(toy_builder, monkeypatch):
    """The meta device runs the GPU code paths, and raises on any tensor left on the CPU."""
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda _: False)  # meta has no autocast
    fast = (
        build_fast_copy(toy_builder(num_classes=3), pooling="centre", recompute=False)
        .to("meta")
        .train()
    )
    clips = torch.zeros(2, 16, 56, 56, 3, dtype=torch.uint8, device="meta")
    fast(preprocess_clips(clips, 1.0)).sum().backward()
    assert all(parameter.grad.is_meta for parameter in fast.parameters())
