import pytest
import torch
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from torch import nn

from halftone.core.device import cpu_convolution, winograd
from halftone.core.device.cpu_kernels import CpuKernels
from halftone.core.device.precision import PrecisionPolicy

CPU = torch.device("cpu")


def emulated(function, half):
    with torch.autocast("cpu", half), CpuKernels(half):
        return function()


def distance(ours, reference):
    return ((ours.double() - reference.double()).norm() / reference.double().norm()).item()


@pytest.mark.parametrize("product", [torch.conv2d, nn.functional.linear, torch.matmul])
def test_fp16_overflows_past_65504_and_bf16_does_not(product):
    def times(first, second, half):
        weight = torch.full((1, 1, 1, 1) if product is torch.conv2d else (1, 1), second)
        return emulated(lambda: product(torch.full((1, 1, 1, 1), first), weight), half).item()

    assert times(2047.0, 32.0, torch.float16) == 65504
    assert times(2048.0, 32.0, torch.float16) == float("inf")
    assert times(2048.0, 32.0, torch.bfloat16) == 65536


@pytest.mark.parametrize(
    ("half", "scale", "survives"),
    [(torch.float16, 1, False), (torch.float16, 65536, True), (torch.bfloat16, 1, True)],
)
def test_small_gradients_underflow_in_fp16_unless_scaled(half, scale, survives):
    conv = nn.Conv2d(1, 1, 3, bias=False)
    (emulated(lambda: conv(torch.ones(1, 1, 3, 3)), half).float().sum() * 1e-8 * scale).backward()
    assert conv.weight.grad.dtype == torch.float32
    assert conv.weight.grad.mean().item() / scale == pytest.approx(
        1e-8 if survives else 0, rel=0.01, abs=1e-15
    )


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_emulation_is_nearer_to_native_autocast_than_that_is_to_fp32(half):
    torch.manual_seed(0)
    network = nn.Sequential(
        nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 36, 10)
    )
    images, labels = torch.randn(16, 3, 8, 8), torch.arange(16) % 10

    def results(logits):
        loss = nn.functional.cross_entropy(logits.float(), labels) * 256
        return logits, *torch.autograd.grad(loss, [network[0].weight, network[4].weight])

    with torch.autocast("cpu", half):
        logits = network(images)
    native, ours, full = (
        results(logits),
        results(emulated(lambda: network(images), half)),
        results(network(images)),
    )
    assert ours[0].dtype == half
    for mine, theirs, exact in zip(ours, native, full, strict=True):
        assert distance(mine, theirs) < distance(exact, theirs)


def test_a_training_process_has_tf32_off_in_fp32():
    torch.backends.cudnn.allow_tf32 = True
    PrecisionPolicy("fp32", CPU).set_tf32()
    assert not torch.backends.cudnn.allow_tf32 and not torch.backends.cuda.matmul.allow_tf32


@pytest.fixture(params=[False, True], ids=["AVX2", "AVX-512"])
def either_cpu(request, monkeypatch):
    monkeypatch.setattr(cpu_convolution, "HAS_AVX512", request.param)


def agrees_with_torch(convolve, x, weight, *layout, tolerance=2e-5):
    x, weight = (t.contiguous(memory_format=torch.channels_last).requires_grad_() for t in (x, weight))
    ours, exact = convolve(x, weight, None, *layout), torch.conv2d(x.double(), weight.double(), None, *layout)
    gradient = torch.randn_like(ours)
    pairs = zip(
        (ours, *torch.autograd.grad(ours, [x, weight], gradient)),
        (exact, *torch.autograd.grad(exact, [x, weight], gradient.double())),
        strict=True,
    )
    return max(distance(*pair) for pair in pairs) < tolerance


@given(
    channels=st.sampled_from(
        [(64, 64, 1), (48, 96, 1), (128, 128, 1), (96, 96, 2), (256, 256, 2), (6, 6, 6)]
    ),
    height=st.integers(1, 9),
    width=st.integers(1, 9),
    kernel=st.sampled_from([3, 3, 5]),
    stride=st.sampled_from([1, 1, 2]),
)
@example(channels=(256, 256, 1), height=8, width=16, kernel=3, stride=1)
@example(channels=(256, 256, 1), height=3, width=3, kernel=3, stride=1)
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
def test_cpu_convolutions_agree_with_torch(either_cpu, channels, height, width, kernel, stride):
    torch.manual_seed(0)
    inputs, outputs, groups = channels
    x, weight = torch.randn(16, inputs, height, width), torch.randn(outputs, inputs // groups, kernel, kernel)
    assert agrees_with_torch(cpu_convolution.conv2d, x, weight, stride, kernel // 2, 1, groups)


@pytest.mark.parametrize(
    ("channels", "filters", "stride"),
    [(260, (256, 260, 1, 1), 1), (8, (8, 1, 3, 3), 2), (8, (8, 1, 5, 5), 2), (8, (8, 1, 7, 7), 1)],
)
def test_bf16_convolutions_agree_with_torch(channels, filters, stride):
    torch.manual_seed(0)
    x, weight = torch.randn(4, channels, 6, 5).bfloat16(), torch.randn(filters).bfloat16()
    layout = stride, filters[2] // 2, 1, channels // filters[1]
    assert agrees_with_torch(cpu_convolution.conv2d, x, weight, *layout, tolerance=4e-3)


@pytest.mark.parametrize("size", [(1, 1), (2, 3), (4, 4)])
@pytest.mark.parametrize(("kernel", "stride"), [(3, 1), (5, 2), (7, 1), (7, 2)])
def test_depthwise_kernels_that_overhang_the_map(size, kernel, stride):
    x, weight = torch.randn(3, 5, *size), torch.randn(5, 1, kernel, kernel)
    assert agrees_with_torch(cpu_convolution.conv2d, x, weight, stride, kernel // 2, 1, 5)


@given(
    count=st.integers(1, 40), height=st.integers(1, 14), width=st.integers(1, 14), groups=st.integers(1, 3)
)
def test_winograd_agrees_with_torch_at_any_size(count, height, width, groups):
    torch.manual_seed(0)
    x = torch.randn(count, 2 * groups, height, width, requires_grad=True)
    weight = torch.randn(3 * groups, 2, 3, 3, requires_grad=True)
    exact = torch.conv2d(x, weight, None, 1, 1, 1, groups)
    gradient = torch.randn_like(exact)
    for_input, for_weight = torch.autograd.grad(exact, [x, weight], gradient)
    with torch.no_grad():
        assert distance(winograd.convolve(x, weight, groups), exact) < 2e-5
        assert distance(winograd.input_gradient(gradient, weight, groups), for_input) < 2e-5
        assert distance(winograd.weight_gradient(gradient, x, groups), for_weight) < 2e-5
