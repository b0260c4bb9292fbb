import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from helpers import algorithm_1
from hypothesis import given
from hypothesis import strategies as st

import gemtheory as gt


def batch(*extra, size=6, classes=4, seed=0):
    generator = torch.Generator().manual_seed(seed)
    logits = torch.randn(size, classes, *extra, dtype=torch.float64, generator=generator).requires_grad_()
    return logits, torch.randint(classes, (size, *extra), generator=generator)


def penalty(nll):
    return 0.005 * (nll**2).mean() + 0.05 * nll.mean() ** 2


@given(st.floats(0, 1), st.floats(0, 1), st.floats(0, 1), st.integers(1, 9), st.integers(0, 99))
def test_value_and_gradient_are_algorithm_1(lam, beta, smoothing, size, seed):
    logits, target = batch(size=size, seed=seed)
    ours, expected = (
        gt.GEMLoss(lam, beta, smoothing)(logits, target),
        algorithm_1(lambda z: z, logits, target, lam, beta, smoothing),
    )
    torch.testing.assert_close(
        [ours, *torch.autograd.grad(ours, logits)], [expected, *torch.autograd.grad(expected, logits)]
    )


@pytest.mark.parametrize("extra", [(), (3,), (2, 3)])
@pytest.mark.parametrize("soft", [False, True])
def test_options_act_on_the_first_term_as_in_cross_entropy(extra, soft):
    logits, target = batch(*extra)
    weight = torch.tensor([1.0, 2.0, 0.5, 3.0], dtype=torch.float64)
    if soft:
        target = batch(*extra, seed=1)[0].detach().softmax(1)
        nll, ignored = -(target * logits.log_softmax(1)).sum(1), -100
    else:
        nll, ignored = F.cross_entropy(logits, target, reduction="none")[target != 1], 1
    first = torch.nn.CrossEntropyLoss(weight, ignore_index=ignored, label_smoothing=0.2)(logits, target)
    torch.testing.assert_close(gt.GEMLoss(0, 0, 0.2, 1, weight)(logits, target), first)
    torch.testing.assert_close(
        gt.GEMLoss(label_smoothing=0.2, ignore_index=1, weight=weight)(logits, target), first + penalty(nll)
    )


def test_case_2_penalises_the_shifted_logits():
    (logits, target), (shifted, _) = batch(), batch(seed=1)
    expected = F.cross_entropy(logits, target) + penalty(F.cross_entropy(shifted, target, reduction="none"))
    torch.testing.assert_close(gt.GEMLoss()(logits, target, shifted), expected)


def test_second_derivatives():
    logits, target = batch()
    assert torch.autograd.gradgradcheck(lambda z: gt.GEMLoss(0.3, 0.7)(z, target), logits)


@pytest.mark.parametrize("parts", [1, 2])
def test_micro_batches_give_the_whole_batch(parts):
    losses = torch.tensor([1.0, 1, 3, 3], requires_grad=True)
    mean = losses.mean() if parts > 1 else None
    total = sum(part.mean() + gt.gem_penalty(part, batch_mean=mean) for part in losses.chunk(parts)) / parts
    assert total.item() == pytest.approx(2.225)
    assert torch.autograd.grad(total, losses)[0].tolist() == pytest.approx([0.3025, 0.3025, 0.3075, 0.3075])


def test_ignored_labels():
    logits = torch.zeros(4, 2, requires_grad=True)
    assert gt.GEMLoss()(logits, torch.tensor([0, 1, -100, -100])).item() == pytest.approx(0.719572, abs=1e-6)
    nothing = gt.GEMLoss()(logits, torch.full((4,), -100))
    assert nothing.item() == 0
    assert torch.equal(torch.autograd.grad(nothing, logits)[0], torch.zeros(4, 2))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_does_not_overflow(dtype):
    losses = torch.tensor([300, 1, 1, 1], dtype=dtype)
    assert 75.75 + gt.gem_penalty(losses).item() == pytest.approx(475.1569, abs=1e-3)
    logits = torch.tensor([[0, 300]], dtype=dtype)
    assert gt.GEMLoss()(logits, torch.tensor([0])).item() == pytest.approx(300 + 0.055 * 300**2)


def test_compiles_to_one_graph():
    logits, target = batch()
    criterion = gt.GEMLoss(label_smoothing=0.1)
    compiled = torch.compile(criterion, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(*(torch.autograd.grad(f(logits, target), logits) for f in (compiled, criterion)))


def test_bad_input_is_named():
    logits, target = batch()
    for wrong in (target[:, None], target.double()):
        with pytest.raises(ValueError, match="class indices of shape"):
            gt.GEMLoss()(logits, wrong)
    with pytest.raises(ValueError, match="reduction='none'"):
        gt.gem_penalty(torch.tensor(1.0))
    with pytest.raises(ValueError, match="not negative"):
        gt.GEMLoss(lam=-1)


def test_the_loss_imports_nothing_but_torch():
    code = "import sys, torch; old = set(sys.modules); import gemtheory; gemtheory.GEMLoss(); print(*set(sys.modules) - old)"
    added = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert {name.partition(".")[0] for name in added} - sys.stdlib_module_names == {"gemtheory"}
