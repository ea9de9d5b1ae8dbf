"""Enforces CUDA's rules on Warp's CPU device, which itself tolerates what would fail or go stale on a GPU.

Inside `enforced()`, these raise `CudaRuleError`:

- During a capture: reading an array on the host, uploading host data, and synchronising.
- During a capture: an allocation by simshift, or by anyone inside a conditional node.
- Launching a graph after a solver or a model has replaced an array that the graph holds.
- Viewing an array through NumPy without `numpy()`, and a launch by simshift that names no device.

The code paths that only CUDA takes are taken too, as far as they can run without its kernels: simshift sees a CUDA
device with conditional nodes and gets copies from `numpy()`, and Steel makes the choice of sparse mass factors that it
would make there. Steel still steps with dense factors.
"""

import copy
import sys
from contextlib import contextmanager
from importlib.util import find_spec
from weakref import WeakKeyDictionary

import pytest
import warp as wp
from warp._src import context

# These must see the true device, since what they guard has no CPU kernels.
SEE_THE_CPU = {"_cuda_only_friction"}
# Steel skips these checks, which read on the host, only while a CUDA device captures.
SKIPPED_IN_A_CUDA_CAPTURE = ("_warn_ignored_spring_stiffness", "_warn_ignored_revolute_loop_inputs")
# The functions whose behaviour follows Steel's choice of sparse factors, apart from the step.
SEE_SPARSE_FACTORS = {"_non_graphable_model_flags", "notify_model_changed", "inside"}


class CudaRuleError(AssertionError):
    """Something was done that works on the CPU and would not on CUDA."""


def caller():
    """Return the package and the name of the nearest calling function outside Warp and this file."""
    frame = sys._getframe(1)
    while (package := frame.f_globals.get("__name__", "").partition(".")[0]) in ("warp", __name__):
        frame = frame.f_back
    return package, frame.f_code.co_name


def arrays_in(values):
    """Yield the arrays among a kernel's arguments, including those in structs."""
    for value in values:
        if isinstance(value, wp.array):
            yield value
        elif isinstance(value, wp._src.codegen.StructInstance):
            yield from arrays_in(getattr(value, name) for name in value._cls.vars)


class Rules:
    """Patches Warp and the simulators through `patch`, a `pytest.MonkeyPatch`."""

    def __init__(self, patch):
        self._patch = patch
        # The addresses that the capture in progress has used, or `None` outside a capture.
        self._capturing = None
        self._conditional_depth = 0
        # For each graph, the addresses that it holds, and the attributes that have since been given other arrays.
        self._graphs = WeakKeyDictionary()
        self._watch_captures()
        self._watch_the_host()
        self._watch_replacements()
        self._take_cuda_paths()

    def _wrap(self, owner, name, wrapper):
        """Replace a function by `wrapper`, which gets the original as its first argument."""
        original = getattr(owner, name)
        self._patch.setattr(owner, name, lambda *given, **more: wrapper(original, *given, **more))

    def _hold(self, values):
        if self._capturing is not None:
            self._capturing.update(array.ptr for array in arrays_in(values) if array.ptr)

    def _forbid_in_capture(self, what):
        if self._capturing is not None:
            raise CudaRuleError(f"{'.'.join(caller())} {what} during a capture")

    def _watch_captures(self):
        def begin(original, device=None, *given, **more):
            original(device, *given, **more)
            self._capturing = set() if wp.get_device(device).is_cpu else None

        def end(original, *given, **more):
            held, self._capturing = self._capturing, None
            graph = original(*given, **more)
            self._graphs[graph] = held or set(), {}
            return graph

        def launch(original, kernel, dim, inputs=(), outputs=(), *given, **more):
            if caller()[0] == "simshift" and more.get("device") is None:
                raise CudaRuleError(f"{'.'.join(caller())} launches on the default device, not on the simulator's")
            self._hold([*(inputs or ()), *(outputs or ())])
            return original(kernel, dim, inputs, outputs, *given, **more)

        def touch(original, *given, **more):
            self._hold([*given, *more.values()])
            return original(*given, **more)

        def conditional(original, *given, **more):
            self._conditional_depth += 1
            try:
                return touch(original, *given, **more)
            finally:
                self._conditional_depth -= 1

        for name, wrapper in (("capture_begin", begin), ("capture_end", end), ("launch", launch), ("copy", touch)):
            self._wrap(wp, name, wrapper)
        self._wrap(context, "launch", launch)
        self._wrap(wp.array, "zero_", touch)
        self._wrap(wp.array, "fill_", touch)
        self._wrap(wp, "capture_if", conditional)
        self._wrap(wp, "capture_while", conditional)

    def _watch_the_host(self):
        def forbidden(what):
            def wrapper(original, *given, **more):
                self._forbid_in_capture(what)
                return original(*given, **more)

            return wrapper

        def read(original, array, **more):
            self._forbid_in_capture("reads an array on the host")
            values = original(array, **more)
            # Writes to this view reach the array only on the CPU.
            return values.copy() if caller()[0] == "simshift" else values

        def allocate(original, *given, **more):
            if self._conditional_depth or caller()[0] == "simshift":
                self._forbid_in_capture("allocates" + " in a conditional node" * bool(self._conditional_depth))
            return original(*given, **more)

        def interface(array, original=wp.array.__array_interface__):
            if sys._getframe(1).f_globals["__name__"].partition(".")[0] != "warp":
                raise CudaRuleError(f"{'.'.join(caller())} gives NumPy an array that would lie on the GPU")
            return original.fget(array)

        self._wrap(wp.array, "numpy", read)
        self._wrap(wp.array, "_init_new", allocate)
        self._wrap(wp.array, "_init_from_data", forbidden("uploads host data"))
        self._patch.setattr(wp.array, "__array_interface__", property(interface))
        for name in ("synchronize", "synchronize_device", "synchronize_stream", "synchronize_event"):
            self._wrap(wp, name, forbidden("synchronises"))

    def _watch_replacements(self):
        def assign(original, owner, name, value):
            old = vars(owner).get(name)
            if isinstance(old, wp.array):
                for held, replaced in self._graphs.values():
                    if old.ptr in held:
                        replaced.setdefault((id(owner), name), (owner, old))
            original(owner, name, value)

        def launch(original, graph, *given, **more):
            for (_, name), (owner, old) in self._graphs.get(graph, ((), {}))[1].items():
                if getattr(getattr(owner, name), "ptr", None) != old.ptr:
                    raise CudaRuleError(f"the graph holds {type(owner).__name__}.{name}, which has been replaced")
            return original(graph, *given, **more)

        owners = []
        if find_spec("mujoco_warp"):
            import mujoco_warp

            owners += [mujoco_warp.Model, mujoco_warp.Option, mujoco_warp.Data]
        if find_spec("newton"):
            import newton

            owners += [newton.Model, newton.solvers.SolverBase]
        for owner in owners:
            self._wrap(owner, "__setattr__", assign)
        self._wrap(wp, "capture_launch", launch)

    def _take_cuda_paths(self):
        choosing = []

        def is_cuda(device, original=context.Device.is_cuda):
            frame = sys._getframe(1)
            name = frame.f_code.co_name
            if frame.f_globals.get("__name__", "").startswith("simshift.") and name not in SEE_THE_CPU:
                return True
            return bool(choosing and name == "_setup_sparse_mass_matrix") or original.fget(device)

        self._patch.setattr(context.Device, "is_cuda", property(is_cuda))
        # The least that any CUDA device has. Steel's choice of factors depends on it.
        self._patch.setattr(wp.get_device("cpu"), "max_shared_memory_per_block", 48 * 1024, raising=False)
        self._patch.setattr(wp, "is_conditional_graph_supported", lambda: True)
        if not find_spec("newton"):
            return
        from newton.solvers import SolverSteel

        def choose(original, solver, model):
            original(solver, model)
            # On a copy, so that the step keeps the dense factors for which the CPU has kernels.
            choosing.append(twin := copy.copy(solver))
            try:
                original(twin, model)
            finally:
                choosing.pop()
            vars(solver)["sparse_size_on_cuda"] = vars(twin)["_sparse_mass_matrix_size"]

        def sparse_size(solver):
            true_size = vars(solver)["_sparse_mass_matrix_size"]
            sees_cuda = sys._getframe(1).f_code.co_name in SEE_SPARSE_FACTORS
            return vars(solver).get("sparse_size_on_cuda") if sees_cuda and true_size is None else true_size

        def skip(original, *given, **more):
            return original(*given, **more) if self._capturing is None else None

        self._wrap(SolverSteel, "_setup_sparse_mass_matrix", choose)
        size = property(sparse_size, lambda solver, value: vars(solver).update(_sparse_mass_matrix_size=value))
        self._patch.setattr(SolverSteel, "_sparse_mass_matrix_size", size, raising=False)
        for name in SKIPPED_IN_A_CUDA_CAPTURE:
            self._wrap(SolverSteel, name, skip)


@contextmanager
def enforced():
    """Enforce the rules inside the block."""
    with pytest.MonkeyPatch.context() as patch:
        Rules(patch)
        yield
