"""The compiler on its own, against torch's eager operations."""

import ctypes
import math
import mmap
import platform
import random
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from random_networks import random_network

from gemtheory.learners.network.kernel.expressions import Unsupported
from gemtheory.learners.network.kernel.machine import Machine, object_code, this_machine
from gemtheory.learners.network.kernel.program import Program
from gemtheory.learners.network.kernel.trace import Rows, State, Trace

X86 = {"sse": ("x86-64", "+sse2"), "avx2": ("haswell", "+avx,+avx2,+fma"), "avx512": ("skylake-avx512", "+avx512f")}


def machine_of(width):
    if width == "own":
        return this_machine()
    cpu, features = X86[width]
    if not set(features.split(",")) <= set(this_machine().features.split(",")):
        pytest.skip(f"this processor lacks {width}")
    return replace(this_machine(), cpu=cpu, features=features)


def program_of(function, tensors, examples, machine=None):
    state = State(tensors)
    return Program(state, [Trace(function, state, example) for example in examples], machine=machine)


def fenced(tensor):
    """A copy that ends where a page begins that may be neither read nor written, and that follows another such."""
    if platform.system() != "Linux" or not tensor.numel():
        return tensor
    page = mmap.PAGESIZE
    room = -(-tensor.nbytes // page) * page
    pages = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for start in (0, page + room):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(pages.ctypes.data + start), ctypes.c_size_t(page), 0) == 0
    inside = torch.from_numpy(pages[page + room - tensor.nbytes : page + room])
    return inside.view(tensor.dtype).view(tensor.shape).copy_(tensor)


def spare_bytes(buffers, size):
    """Which of `size` bytes belong to none of the buffers."""
    spare = np.ones(size, bool)
    for buffer in buffers:
        spare[buffer.offset : buffer.offset + buffer.elements * buffer.dtype.itemsize] = False
    return spare


def run_guarded(program, tensors, kinds, batches):
    """The state and outputs of the middle one of three networks. Nothing else may be touched."""
    buffers, size = program.memory.state, program.memory.state_bytes
    memory = fenced(torch.full((3, size), 0xFF, dtype=torch.uint8))  # so that unused lanes hold NaN
    state = [view[1].copy_(tensor) for view, tensor in zip(program.views(memory), tensors, strict=True)]
    buffers[program.state.fault].view(memory)[:] = False
    scratch = fenced(program.new_scratch())
    before = memory.clone()
    batches = [Rows(fenced(one.table), fenced(one.rows)) if isinstance(one, Rows) else fenced(one) for one in batches]
    outputs = program.run(memory, scratch, kinds, batches, networks=[1])
    spare = spare_bytes(buffers.values(), size)
    assert torch.equal(memory[::2], before[::2]) and torch.equal(memory[1, spare], before[1, spare])
    assert not any(output[::2].any() for output in outputs)
    return state, [one[1] for one in outputs]


def compiled(function, *arguments, width="own"):
    """What a kernel makes of a function of tensors that has no state."""
    program = program_of(lambda _, batch: function(*batch), [], [arguments], machine_of(width))
    return run_guarded(program, [], [0], [argument[None] for argument in arguments])[1]


def check_random_network(seed, kind, width):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    classes, dtype = rng.choice([2, 3, 7, 20]), rng.choice([torch.float32, torch.float64])
    network, inputs = random_network(rng, kind, classes)
    names = [*dict(network.named_parameters()), *dict(network.named_buffers())]
    trained, start = len(list(network.parameters())), network.to(dtype).state_dict()
    x, y = inputs(50), torch.randint(classes, (50,))
    x = x.to(dtype) if x.is_floating_point() else x
    sizes = [rng.choice([5, 8, 16, 19, 32, 40]), rng.choice([4, 6, 17])][: rng.choice([1, 1, 2])]
    kinds = [0, len(sizes) - 1]
    rows = [torch.tensor([49, 0, *rng.sample(range(1, 49), sizes[kind] - 2)]) for kind in kinds]

    def step(state, batch):
        leaves = [tensor.detach().requires_grad_() for tensor in state[:trained]]
        outputs = torch.func.functional_call(network, dict(zip(names, leaves + state[trained:], strict=True)), batch[0])
        gradients = torch.autograd.grad(F.cross_entropy(outputs, batch[1], label_smoothing=0.1), leaves)
        for weight, gradient in zip(state, gradients, strict=False):
            weight.sub_(0.05 * gradient)
        return [outputs.detach(), *gradients]

    tensors = [start[name] for name in names]
    examples = [[Rows(x, torch.arange(size)), Rows(y, torch.arange(size))] for size in sizes]
    program = program_of(step, tensors, examples, machine_of(width))
    state, outputs = run_guarded(program, tensors, kinds, [Rows(table, torch.cat(rows)[None]) for table in (x, y)])

    eager = [tensor.clone() for tensor in tensors]
    steps = [step(eager, [x[chosen], y[chosen]]) for chosen in rows]
    expected = [torch.cat([one.flatten() for one in both]) for both in zip(*steps, strict=True)]
    tolerance = (2e-4 if dtype == torch.float32 else 1e-11) * max(float(one.abs().max()) for one in expected)
    torch.testing.assert_close(outputs + state, expected + eager, rtol=0, atol=tolerance)


@pytest.mark.parametrize("width", X86)
@pytest.mark.parametrize("kind", ["rows", "tokens", "images"])
def test_random_networks_step_as_in_torch_and_stay_inside_their_buffers(kind, width):
    check_random_network(list(X86).index(width), kind, width)


def test_code_is_emitted_for_arm():
    rng, arm = random.Random(0), Machine("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon")
    network, inputs = random_network(rng, "images", 3)
    program = program_of(lambda _, batch: [network.eval()(*batch)], [], [[inputs(6)]], arm)
    code = object_code(arm, program.source)
    assert code[:4] == b"\x7fELF" and code[18] == 183  # the format's number for AArch64
    words = np.frombuffer(code[: len(code) // 4 * 4], "<u4")
    assert np.any(words & 0xFFE0FC00 == 0x4E20CC00) or np.any(words & 0xFFC0F400 == 0x4F801000)  # fmla on four floats


@pytest.mark.parametrize(("dtype", "width"), [(torch.float32, "own"), (torch.float64, "own"), (torch.float32, "sse")])
def test_functions_are_exact_to_rounding_and_keep_infinities_and_nan(dtype, width):
    limits = torch.finfo(dtype)
    sizes = torch.cat([torch.logspace(-30, 3, 700), torch.linspace(0, 12, 700)]).to(dtype)
    special = torch.tensor([0, 1, math.inf, math.nan, limits.max, limits.tiny, 88.7, 89, 709.7, 710], dtype=dtype)
    x = torch.cat([sizes, special, -sizes, -special])
    functions = [torch.exp, torch.expm1, torch.log, torch.log1p, torch.tanh, torch.sigmoid, torch.relu, torch.sqrt]
    functions += [F.softplus, F.elu, torch.sin, lambda x: x.clamp(-1, 2), torch.erf]
    results = compiled(lambda x: [function(x) for function in functions], x, width=width)
    for function, result in zip(functions, results, strict=True):
        atol = 32 * limits.eps if function is torch.erf else limits.tiny
        exact = function(x.double()).to(dtype)
        torch.testing.assert_close(result, exact, rtol=4 * limits.eps, atol=atol, equal_nan=True)


def test_reductions_keep_infinities_and_nan_in_their_own_rows():
    x = torch.randn(21, 19, generator=torch.Generator().manual_seed(0))
    x[1, 18], x[2, 0], x[3, 5], x[4], x[20, 7] = math.nan, math.inf, -math.inf, -math.inf, math.nan

    def reductions(x):
        pooled = F.max_pool2d(x[None], 3)
        return [x.sum(0), x.sum(1), x.amax(0), x.amin(1), x.argmax(1), x.log_softmax(1), x.softmax(0), x @ x.T, pooled]

    torch.testing.assert_close(compiled(reductions, x), [one.flatten() for one in reductions(x)], equal_nan=True)


def test_views_integers_and_changes_in_place_follow_torch():
    def function(x, numbers):
        y = x * 2
        turned = y.transpose(0, 2)
        turned.relu_()
        picked = x[1:, ::2, -1].T.reshape(-1)
        hashed = (numbers * 2654435769) % 2**32 < 0.3 * 2**32
        mixed = (numbers.to(torch.int32) ^ 77) * ((numbers >> 3).to(torch.int32) | 1)
        return [y.view(5, 21), turned, picked, hashed, mixed, x.flatten(1).unfold(1, 4, 3).sum(2), x[:, numbers % 5]]

    arguments = torch.randn(3, 5, 7), torch.arange(-9, 10) * 1234567891
    torch.testing.assert_close(compiled(function, *arguments), [one.flatten() for one in function(*arguments)])


def test_state_is_updated_from_its_old_contents():
    def function(state, batch):
        square, first, second = state
        square.copy_(square.T @ square + square.T)
        kept = first.clone()
        first.copy_(second.flip(0))
        second.copy_(kept + batch[0])
        return []

    tensors, batch = [torch.randn(18, 18), torch.randn(20), torch.randn(20)], torch.randn(20)
    state, _ = run_guarded(program_of(function, tensors, [[batch]]), tensors, [0], [batch[None]])
    function(tensors, [batch])
    torch.testing.assert_close(state, tensors)


def test_indices_out_of_range_raise_and_touch_nothing_else():
    def step(state, batch):
        weight = state[0].detach().requires_grad_()
        state[0].sub_(*torch.autograd.grad(F.cross_entropy(F.embedding(batch[0], weight), batch[1]), weight))
        return []

    weight, good = torch.randn(6, 5), torch.tensor([0, 1, 2, 3, 4, 4, 0])
    program = program_of(step, [weight], [[good, good]])
    for bad in (6, -1, 2**31, 2**63 - 1, -(2**63)):
        wrong = torch.cat([good[1:], torch.tensor([bad])])
        for batch in ([wrong, good], [good, wrong]):
            with pytest.raises(IndexError):
                run_guarded(program, [weight], [0], [one[None] for one in batch])
    ignored = torch.cat([good[1:], torch.tensor([-100])])
    state, _ = run_guarded(program, [weight], [0], [good[None], ignored[None]])
    step([weight], [good, ignored])
    torch.testing.assert_close(state[0], weight)


def test_arguments_that_do_not_fit_are_refused_before_anything_runs():
    table, rows = torch.randn(9, 3), torch.arange(4)
    program = program_of(lambda _, batch: [batch[0].sum()], [], [[Rows(table, rows)]])
    memory = program.allocate(2)
    for error, kinds, argument, networks in [
        (IndexError, [0], Rows(table[:3], rows[None]), None),
        (IndexError, [0], Rows(table, rows[None] - 1), None),
        (ValueError, [0, 0], Rows(table, rows[None]), None),
        (ValueError, [1], Rows(table, rows[None]), None),
        (ValueError, [0], Rows(table[:, :2], rows[None]), None),
        (ValueError, [0], Rows(table.double(), rows[None]), None),
        (ValueError, [0], Rows(table, rows.expand(3, -1)), None),
        (ValueError, [0], Rows(table, rows[None]), [2]),
    ]:
        with pytest.raises(error):
            program.run(memory, program.new_scratch(), kinds, [argument], networks)


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (lambda x: x.sort().values, "aten.sort"),
        (lambda x: x + torch.randn(4), "random numbers"),
        (lambda x: x if x.sum() > 0 else -x, "value in Python"),
        (lambda x: x * x.tolist()[0][0], "tolist"),
        (lambda x: x * float(np.asarray(x).sum()), "__array__"),
        (lambda x: x.half().float(), "float16"),
        (lambda x: x.clone()[0].zero_(), "a part of a tensor"),
        (lambda x, count=torch.zeros(()): x + count.add_(1), "neither a parameter nor a buffer"),  # noqa: B008
        (lambda x: F.conv_transpose1d(x, torch.ones(3, 1, 2)), "transposed"),
    ],
)
def test_what_a_kernel_cannot_do_is_named(function, named):
    with pytest.raises(Unsupported, match=named):
        compiled(lambda x: [function(x)], torch.ones(3, 4))
