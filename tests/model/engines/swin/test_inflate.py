import pytest
import timm
import torch
from torchvision.models.video import swin3d_t

from substitch.core.errors import InputError
from substitch.core.settings import resolve_settings
from substitch.model.engines.swin.inflate import inflate_swin
from substitch.model.engines.swin.network import build_network
from substitch.model.engines.swin.weights import fetch_initial_weights, load_initial_weights

IMAGE_SWIN = "swin_tiny_patch4_window7_224"


def test_stock_video_swin_gives_the_image_networks_features_on_a_static_clip():
    torch.manual_seed(0)
    image_network = timm.create_model(IMAGE_SWIN, num_classes=0).eval()
    for name, parameter in image_network.named_parameters():
        if name.endswith("bias_table"):
            torch.nn.init.normal_(parameter)
    video_network = swin3d_t().eval()
    video_network.head = torch.nn.Identity()
    missing, unexpected = video_network.load_state_dict(
        inflate_swin(image_network.state_dict()), False
    )
    assert not unexpected
    assert all(name.endswith("relative_position_index") for name in missing)

    image = torch.randn(1, 3, 224, 224)
    with torch.no_grad():
        features = video_network(torch.stack([image] * 4, dim=2))
        torch.testing.assert_close(features, image_network(image), atol=1e-4, rtol=0)


def test_the_real_imagenet_weights_give_the_same_features_through_load_initial_weights():
    settings = resolve_settings("paper-small", {"swin.image_size": 224})
    try:
        path = fetch_initial_weights(settings)
    except InputError:
        pytest.skip("the ImageNet weights cannot be downloaded")
    image_network = timm.create_model(IMAGE_SWIN, True, pretrained_cfg_overlay={"file": path})
    image_network.eval().reset_classifier(0)
    identity_head = {"head.weight": torch.eye(768), "head.bias": torch.zeros(768)}
    video_network = build_network(
        settings.swin, 768, load_initial_weights(settings) | identity_head
    )

    image = torch.randn(1, 3, 224, 224, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        features = video_network.eval()(torch.stack([image] * 16, dim=2))
        torch.testing.assert_close(features, image_network(image), atol=1e-3, rtol=0)


def test_the_inflated_network_is_sensitive_to_frame_order():
    torch.manual_seed(0)
    image_weights = timm.create_model(IMAGE_SWIN, num_classes=0).state_dict()
    identity_head = {"head.weight": torch.eye(768), "head.bias": torch.zeros(768)}
    settings = resolve_settings("paper-small").swin
    network = build_network(settings, 768, inflate_swin(image_weights) | identity_head).eval()
    clip = torch.randn(1, 3, 16, 56, 56)
    reordered_clip = clip[:, :, [*range(6), 10, 11, 8, 9, 6, 7, *range(12, 16)]]
    with torch.no_grad():
        assert (network(clip) - network(reordered_clip)).abs().max() > 1e-2
