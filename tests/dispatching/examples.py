"""A mode and a wrapper, built on either library."""

import importlib


def module(lib, name):
    return importlib.import_module(f"{lib.__name__}.{name}")


def logging_mode(lib):
    class Logging(module(lib, "utils._python_dispatch").TorchDispatchMode):
        def __init__(self):
            super().__init__()
            self.calls = []

        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            # PyTorch detaches what it saves.
            if func is not lib.ops.aten.detach.default:
                self.calls.append((str(func), [each for each in args if isinstance(each, int | float)]))
            return func(*args, **kwargs)

    return Logging()


def wrapper_class(lib):
    mapped = module(lib, "utils._pytree").tree_map_only
    corrected = module(lib, "utils._python_dispatch").return_and_correct_aliasing

    class Wrapper(lib.Tensor):
        def __new__(cls, inner):
            place = (inner.shape, inner.stride(), inner.storage_offset())
            return lib.Tensor._make_wrapper_subclass(cls, *place, dtype=inner.dtype, device=inner.device)

        def __init__(self, inner):
            self.inner = inner

        def __repr__(self):
            return f"Wrapper({self.inner})"

        def __tensor_flatten__(self):
            return ["inner"], None

        @staticmethod
        def __tensor_unflatten__(parts, context, size, stride):
            return Wrapper(parts["inner"])

        @classmethod
        def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
            inner_args, inner_kwargs = mapped(cls, lambda each: each.inner, (args, kwargs))
            return corrected(func, args, kwargs, mapped(lib.Tensor, cls, func(*inner_args, **inner_kwargs)))

    return Wrapper


def network(lib):
    nn = lib.nn
    convolutional = [nn.Conv2d(2, 4, 3, padding="same"), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.MaxPool2d(2)]
    attending = [nn.Flatten(2), nn.TransformerEncoderLayer(4, 2, 8, dropout=0.0, batch_first=True), nn.GroupNorm(2, 4)]
    return nn.Sequential(*convolutional, *attending, nn.Flatten(), nn.Dropout(0.2), nn.Softplus(), nn.Linear(16, 3))
