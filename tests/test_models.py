import copy
from unittest import mock

import pytest
import torch
from torch import nn

import gemtheory as gt
from gemtheory.learners.network import winograd
from gemtheory.learners.network.plain import Plain

# Parameters with 100 and 10 classes, multiply-accumulates, convolutions and BatchNorm layers.
SIZES = {
    "resnet20": (278_324, 272_474, 40_818_944, 21, 21),
    "resnet32": (472_756, 466_906, 69_130_496, 33, 33),
    "wrn_40_2": (2_255_156, 2_243_546, 327_610_880, 40, 37),
    "wrn_40_1": (569_780, 563_930, 83_286_272, 39, 37),
    "wrn_16_2": (703_284, 691_674, 101_118_464, 16, 13),
    "vgg8": (3_965_028, 3_918_858, 96_192_512, 5, 5),
    "MobileNetV2": (812_836, 697_546, 6_523_648, 53, 53),
    "ShuffleV2": (1_355_528, 1_263_278, 44_504_448, 56, 56),
}


def parameters(model):
    return sum(parameter.numel() for parameter in model.parameters())


@pytest.mark.parametrize("name", SIZES)
def test_the_papers_networks_have_their_published_sizes(name):
    model, products = gt.models.build(name, num_classes=100).eval(), []
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            layer.register_forward_hook(
                lambda layer, _, output: products.append(output.numel() * layer.weight[0].numel())
            )
    assert model(torch.zeros(1, 3, 32, 32)).shape == (1, 100)
    layers = [sum(isinstance(layer, kind) for layer in model.modules()) for kind in (nn.Conv2d, nn.BatchNorm2d)]
    assert (parameters(model), parameters(gt.models.build(name.upper(), 10)), sum(products), *layers) == SIZES[name]


@pytest.mark.parametrize(
    ("name", "classes", "count"),
    [
        ("ResNet18", 1000, 11_689_512),
        ("SqueezeNetV1.1", 1000, 1_235_496),
        ("shufflenet_v2_x0_5", 1000, 1_366_792),
        ("ViT-T", 100, 5_543_716),
        ("MobileViTv2-0.5", 100, 1_139_293),
        ("EfficientFormer-L1", 100, 11_481_728),
    ],
)
def test_torchvisions_and_timms_by_name(name, classes, count):
    assert parameters(gt.models.build(name, classes)) == count


def test_depthwise_layers_get_he_variance_by_output_channels():
    torch.manual_seed(0)
    depthwise = [layer for layer in gt.models.build("mobilenetv2").modules() if getattr(layer, "groups", 1) == 480]
    assert depthwise[0].weight.var().item() == pytest.approx(2 / (9 * 480), rel=0.1)


def test_a_single_networks_faster_layout_changes_no_gradient():
    torch.manual_seed(0)
    model, x = gt.models.build("shufflev2", 3).double(), torch.randn(3, 3, 16, 16, dtype=torch.float64)
    single = Plain(copy.deepcopy(model), torch.device("cpu"), channels_last=True)
    expected = torch.autograd.grad(model(x).sin().sum(), list(model.parameters()))
    torch.testing.assert_close(
        torch.autograd.grad(single(x[None]).sin().sum(), list(single.module.parameters())), expected
    )


@pytest.mark.parametrize(
    ("sides", "options", "by_winograd"),
    [
        ((4, 4), {}, True),
        ((2, 6), {"bias": False}, True),
        ((4, 3), {}, False),
        ((4, 4), {"stride": 2}, False),
        ((4, 4), {"dilation": 2}, False),
        ((4, 4), {"groups": 2}, False),
        ((4, 4), {"padding_mode": "reflect"}, False),
    ],
)
def test_a_wide_convolution_keeps_its_outputs_and_gradients(sides, options, by_winograd):
    torch.manual_seed(0)
    layer = nn.Conv2d(128, 256, 3, padding=1, **options).double()
    single = Plain(copy.deepcopy(layer), torch.device("cpu"), channels_last=True)
    x = torch.randn(3, 128, *sides, dtype=torch.float64, requires_grad=True)
    with mock.patch.object(winograd, "convolve", wraps=winograd.convolve) as convolve:
        ours, expected = (
            (y, *torch.autograd.grad(y.sin().sum(), [x, *module.parameters()]))
            for y, module in ((single(x[None])[0], single.module), (layer(x), layer))
        )
    torch.testing.assert_close(ours, expected, rtol=0, atol=1e-11)
    assert convolve.called == by_winograd


def test_winograds_convolution_rounds_about_as_little_as_the_direct_one():
    torch.manual_seed(0)
    x, weight = torch.randn(4, 256, 4, 4).relu(), torch.randn(64, 256, 3, 3)
    exact = nn.functional.conv2d(x.double(), weight.double(), padding=1)
    assert (winograd.convolve(x, weight, None) - exact).norm() < 1e-6 * exact.norm()


def test_a_strided_depthwise_layer_keeps_its_gradients_in_bfloat16():
    torch.manual_seed(0)
    model, x = nn.Sequential(nn.Conv2d(3, 8, 1), nn.Conv2d(8, 8, 3, 2, 1, groups=8)), torch.randn(4, 3, 8, 8)
    single = Plain(copy.deepcopy(model), torch.device("cpu"), channels_last=True, bfloat16=True)
    with torch.autocast("cpu"):
        y = single(x[None])
    expected = torch.autograd.grad(model(x).square().sum(), list(model.parameters()))
    assert y.dtype == torch.bfloat16
    found = torch.autograd.grad(y.float().square().sum(), list(single.module.parameters()))
    for ours, exact in zip(found, expected, strict=True):
        assert (ours - exact).norm() < 0.02 * exact.norm()


def test_shuffle_interleaves_the_halves():
    x = torch.randn(2, 8, 4, 4)
    assert torch.equal(gt.models.shufflenet.ShuffleBlock(8, 8, 1)(x)[:, ::2], x[:, :4])


def test_unknown_names_and_options():
    with pytest.raises(gt.InputError, match="did you mean 'wrn_40_2'"):
        gt.models.build("wrn402")
    with pytest.raises(gt.InputError, match="did you mean 'dropout'"):
        gt.models.build("wrn_16_2", droput=0.3)
