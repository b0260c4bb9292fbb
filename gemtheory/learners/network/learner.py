"""Our training loop as a learner."""

import time
import warnings
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch

from gemtheory.data.loading import InputFormat
from gemtheory.data.run_group import RunGroup
from gemtheory.data.sampling import Sampler
from gemtheory.errors import InputError, first_line
from gemtheory.learners.network import execution, stackability
from gemtheory.learners.network.device_check import check_gradient
from gemtheory.learners.network.execution import Execution, Workload
from gemtheory.learners.network.kernel.expressions import Unsupported
from gemtheory.learners.network.kernel.network import EVALUATION_BATCH, KernelFailed
from gemtheory.learners.network.kernel.training import KernelTraining, traced
from gemtheory.learners.network.loop import Setup, Training
from gemtheory.learners.network.model import Network, check_recipe, checked_network
from gemtheory.learners.network.objective_checks import ObjectiveTraits, examine_objective, own_copy
from gemtheory.learners.network.stacked import CannotStack
from gemtheory.learners.network.torch_optimizer import acts_by_element
from gemtheory.learners.problem import CPU, Problem, trial_inputs, trial_targets
from gemtheory.learners.protocol import Fit, Learner, Needs
from gemtheory.measuring.task_inference import MODEL_ERRORS
from gemtheory.measuring.tasks import Task
from gemtheory.sharing import shared
from gemtheory.study.method import Arm
from gemtheory.study.objectives import Objective
from gemtheory.study.recipe import Recipe
from gemtheory.usercode.descriptions import describe

PLAIN_GROUP_SECONDS = 1.0  # networks that train singly are handed out in groups of about this much work
TIMED_SECONDS = 0.3
TIMED_FLOPS = {"cpu": 2e10, "cuda": 1e13}  # a larger batch is timed on a part of it


@dataclass(frozen=True, eq=False, kw_only=True)
class NetworkLearner(Learner):
    setup: Setup
    workload: Workload
    task: Task
    input_format: InputFormat
    needs: Needs
    definition: dict[str, Any]
    epochs: int | None = None
    batch_size: int | None = None
    random: tuple[str, ...] = ()
    notices: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    changed_by_measuring: bool = False

    def start(self, runs: RunGroup) -> Fit:
        return _training(self.setup, runs)

    def fallback(self, error: Exception) -> Learner | None:
        if isinstance(error, CannotStack | KernelFailed):
            warnings.warn(f"some networks trained singly: {error}", stacklevel=1)
            plain = replace(self.setup, execution=Execution())
            return replace(self, setup=plain, needs=replace(self.needs, together=False))
        if self.needs.large_products and "precision" in str(error):  # the model asked torch, which cannot then say
            return replace(self, needs=replace(self.needs, large_products=False))
        return None

    def check_device(self, runs: RunGroup) -> None:
        check_gradient(self.setup, runs)

    def timed_seconds(self, problem: Problem) -> float | None:
        setup, work, device = self.setup, self.workload, problem.device
        if not work.steps:
            return None
        if setup.execution.kernel:
            return _timed_in_kernel(setup, problem)
        per_example = 3 * work.anatomy.flops * setup.execution.width * work.passes
        size = max(min(work.batch_size, int(TIMED_FLOPS[device.type] / per_example)), 2)
        endless = {"drop_last": True, "epochs": 10**6, "early_stopping": None}
        recipe = replace(setup.recipe, batch_size=size, micro_batches=1, **endless)  # type: ignore[arg-type]
        training = Training(
            replace(setup, recipe=recipe), _trial_runs(setup, problem.sampler, setup.execution.width, device)
        )
        steps = training.steps(None)
        list(islice(steps, 2))  # these choose kernels, allocate and capture
        start, count = time.perf_counter(), 0
        while time.perf_counter() - start < TIMED_SECONDS:
            next(steps)
            count += 1
        if device.type == "cuda":
            torch.cuda.synchronize()
        return self.needs.flops * (time.perf_counter() - start) / (count * size * per_example)


def network_learner(arm: Arm, problem: Problem) -> Learner:
    network, recipe, objective = checked_network(arm, problem), arm.recipe, arm.method.objective
    anatomy, design = network.anatomy, problem.sampler.design
    if network.is_lightning:
        raise InputError(
            "the model is a LightningModule, and our loop would ignore its training_step and configure_optimizers; "
            "run it with gt.Method(fit=function), where function(model, run) calls "
            "Trainer(…).fit(model, DataLoader(run.train, …))"
        )
    if anatomy.has_batch_norm and problem.ranks > recipe.micro_batches:  # BatchNorm sees each rank's part of a batch
        recipe = replace(recipe, micro_batches=problem.ranks)
    check_recipe(network, recipe, problem.sampler)
    _check_loss_settings(recipe, network.task)
    traits = _traits(objective, network, recipe.epochs, problem.sampler)
    if traits.obstacle and traits.uses_mean and recipe.micro_batches > problem.ranks:
        raise InputError(
            f"{traits.obstacle}, and with micro_batches its batch.mean takes a second pass, which would disturb that; "
            "use micro_batches=1"
        )
    edges, passes = network.batch_edges(recipe, design.n or 0), 1 if objective.shift is None else 2
    work = Workload(anatomy, edges, recipe.micro_batches, recipe.epochs, passes, design.test_size or 0)
    plain = Setup(network, recipe, objective, traits, Execution(), work.batch_size)
    _rehearse(plain, problem.sampler)
    setup, how, notices = _choose_back_end(plain, work, problem)
    return NetworkLearner(
        setup=setup,
        workload=work,
        task=network.task,
        input_format=network.input_format,
        needs=_needs(work, setup.execution, how, problem),
        definition=network.definition | {"recipe": describe(recipe), "objective": describe(objective)},
        epochs=recipe.epochs,
        batch_size=recipe.batch_size,
        random=network.random_sources(recipe, problem.sampler),
        notices=(*network.notices(), *notices),
        warnings=network.warnings(),
        changed_by_measuring=anatomy.changed_by_evaluation,
    )


def _check_loss_settings(recipe: Recipe, task: Task) -> None:
    is_named_cross_entropy = task.loss in ("cross_entropy", "binary_cross_entropy")
    if recipe.label_smoothing and not is_named_cross_entropy:
        raise InputError("recipe.label_smoothing needs a cross-entropy loss")
    if recipe.class_weights is None:
        return
    if not is_named_cross_entropy or task.has_positions:
        raise InputError("recipe.class_weights needs one class for each example, and a cross-entropy loss")
    if recipe.class_weights != "balanced" and len(recipe.class_weights) != task.class_count:
        raise InputError(f"there are {len(recipe.class_weights)} class_weights for {task.class_count} classes")


@shared
def _traits(objective: Objective, network: Network, epochs: int, sampler: Sampler) -> ObjectiveTraits:
    raw = trial_inputs(sampler, network.input_format)[0]
    return examine_objective(objective, network, epochs, raw, network.task.encode(trial_targets(sampler)))


@shared
def _tried(check: Any, network: Network, adapting: Objective | None, sampler: Sampler) -> Any:
    """One of the checks in `stackability`, on the network as an objective adapts it."""
    new_module = partial(network.new_module, own_copy(adapting).adapt if adapting else None)
    return check(new_module, trial_inputs(sampler, network.input_format)[1])


def _choose_back_end(plain: Setup, work: Workload, problem: Problem) -> tuple[Setup, str, tuple[str, ...]]:
    """The fastest that applies, the same in words, and a notice if it is slower than the model's size would allow."""
    width, no_kernel = problem.width or execution.stack_width(work, problem), None
    if problem.device.type == "cpu" and problem.ranks == 1:
        no_kernel = execution.why_no_kernel(work, problem, plain.recipe, width)
        if no_kernel is None:
            chosen = execution.kernel_execution(work, problem)
            batch = execution.kernel_measuring_batch(work.anatomy, chosen.width, EVALUATION_BATCH)
            setup = replace(plain, execution=chosen, measuring_batch=batch)
            no_kernel = _why_not_traced(setup, problem.sampler)
            if no_kernel is None:
                return setup, "in a compiled kernel", ()
    chosen, how, notices = _stack_or_plain(plain, work, problem, width)
    if no_kernel and not notices:
        how += f"; not in a kernel, as {no_kernel}"
    if problem.device.type == "cuda" and problem.ranks == 1:
        no_graph = _why_no_graph(plain, chosen, work)
        chosen = replace(chosen, graphed=no_graph is None)
        how += f"; not as a CUDA graph, as {no_graph}" if no_graph else "; as a CUDA graph"
    batch = execution.measuring_batch(work.anatomy, work.batch_size, chosen.width, problem.device)
    return replace(plain, execution=chosen, measuring_batch=batch), how, notices


def _why_no_graph(plain: Setup, chosen: Execution, work: Workload) -> str | None:
    if work.steps < execution.GRAPH_STEPS:
        return "a run is too short to repay capturing"
    if not (chosen.only_tensors and plain.traits.traceable):
        return "the model or the objective needs Python at each step"
    if not acts_by_element(plain.recipe.optimizer):
        return "the optimiser may keep the gradients that it is given"
    if work.anatomy.random_forward and work.micro_batches > 1 and not chosen.stacked:
        return "each micro-batch seeds the model's noise afresh"
    return None


def _why_not_traced(setup: Setup, sampler: Sampler) -> str | None:
    if not setup.traits.traceable:
        return setup.traits.obstacle or "the objective reads the progress of training in Python"
    for check in stackability.why_only_plain, stackability.why_unlike:
        if obstacle := _tried(check, setup.network, _adapting(setup.objective), sampler):
            return f"the model cannot be traced: {obstacle}"
    try:
        traced(setup, _trial_runs(setup, sampler, 1, CPU))
    except Unsupported as error:
        return f"a step needs {error}"
    except Exception as error:  # if it is a fault of the user's code, another back end meets it too
        return f"a step could not be traced ({first_line(error)[:120]})"
    return None


def _adapting(objective: Objective) -> Objective | None:
    return None if type(objective).adapt is Objective.adapt else objective


def _stack_or_plain(
    plain: Setup, work: Workload, problem: Problem, width: int | None
) -> tuple[Execution, str, tuple[str, ...]]:
    network, traits, recipe = plain.network, plain.traits, plain.recipe
    sampler, adapting = problem.sampler, _adapting(plain.objective)
    obstacle = _tried(stackability.why_only_plain, network, adapting, sampler)
    only_tensors = obstacle is None
    notices: tuple[str, ...] = ()
    if problem.ranks > 1:
        reason = "it is spread over ranks"
    elif width is None:
        reason = "one network is large enough to keep the device busy"
    elif problem.device.type == "cuda" and min(width, problem.runs) == 1:
        reason = "it is the only network"
    else:
        obstacle = obstacle or _tried(stackability.why_not_stacked, network, adapting, sampler)
        reason = traits.obstacle or (obstacle and f"the model cannot be stacked: {obstacle}")
        if not reason and not acts_by_element(recipe.optimizer):
            reason = "the optimiser is not known to treat each weight by itself"
        if not reason:
            chosen = execution.stacked_execution(work, problem, width)
            if chosen.abreast:
                # MobileNetV2, whose convolutions are depthwise, is faster abreast with its channels first.
                may_lay_out = not work.anatomy.depthwise
                channels_last = may_lay_out and _tried(stackability.takes_channels_last, network, adapting, sampler)
                return replace(chosen, channels_last=channels_last), f"stacked, {chosen.width} abreast", ()
            return chosen, f"stacked, {chosen.width} wide", ()
        notices = (f"The networks trained singly, as {reason}.",)
    # Another memory layout is hidden from the model, but not from a user's optimiser or objective.
    may_lay_out = (
        only_tensors and work.anatomy.convolutional and acts_by_element(recipe.optimizer) and not traits.obstacle
    )
    channels_last = may_lay_out and _tried(stackability.takes_channels_last, network, adapting, sampler)
    return Execution(only_tensors=only_tensors, channels_last=channels_last), f"singly, as {reason}", notices


def _needs(work: Workload, chosen: Execution, how: str, problem: Problem) -> Needs:
    anatomy, together = work.anatomy, chosen.stacked or chosen.kernel
    seconds = work.kernel_seconds if chosen.kernel else work.rough_seconds(chosen.width)
    plain_group = max(min(int(PLAIN_GROUP_SECONDS / seconds), problem.runs // 8), 1)
    return Needs(
        how,
        group=chosen.width if together else plain_group,
        together=together,
        seconds=seconds,
        flops=work.flops,
        example_flops=anatomy.flops,
        steps=work.steps,
        memory_bytes=work.member_bytes,
        weight_bytes=anatomy.state_bytes,
        multithreaded=not chosen.kernel and execution.is_multithreaded(anatomy, work.batch_size, problem.device),
        large_products=chosen.only_tensors and anatomy.flops * work.batch_size > execution.ONEDNN_FLOPS,
    )


def _rehearse(setup: Setup, sampler: Sampler) -> None:
    """A first batch shows whether the augmentation can be done, and a first step whether the optimiser can be used."""
    recipe = setup.recipe
    if isinstance(recipe.optimizer, str) and setup.network.input_format.images is None:
        return
    brief = replace(recipe, batch_size=4, micro_batches=1, epochs=1, early_stopping=None)
    training = Training(replace(setup, recipe=brief), _trial_runs(setup, sampler, 1, CPU).shortened(brief.batch_size))
    if isinstance(recipe.optimizer, str):
        next(training.feed.epoch(0))
        return
    try:
        next(training.steps(None))
    except InputError:
        raise
    except MODEL_ERRORS as error:
        raise InputError(f"the optimiser cannot train this model: {first_line(error)}") from error


def _training(setup: Setup, runs: RunGroup) -> Training:
    return KernelTraining(setup, runs) if setup.execution.kernel else Training(setup, runs)


def _timed_in_kernel(setup: Setup, problem: Problem) -> float:
    """Of one run, with its share of the compiling."""
    started = time.perf_counter()
    runs = _trial_runs(setup, problem.sampler, min(setup.execution.width, 32), CPU)
    training = KernelTraining(setup, runs)
    training.setup, training.stopping.patience = replace(setup, recipe=replace(setup.recipe, early_stopping=None)), None
    compiled, share = time.perf_counter(), 1.0
    for share in training.steps(None):  # noqa: B007
        if time.perf_counter() - compiled > TIMED_SECONDS:
            break
    return (time.perf_counter() - compiled) / share / len(runs) + (compiled - started) / problem.runs


def _trial_runs(setup: Setup, sampler: Sampler, width: int, device: torch.device) -> RunGroup:
    members, network = np.arange(width)[:, None] * np.array([1, 0, 0]), setup.network
    return RunGroup(sampler, 0, members, network.input_format, network.task.encode, device)
