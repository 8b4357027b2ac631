"""Runs torch's CUDA operators with its CPU kernels, on the same memory."""

import functools
import warnings

import torch

# These only allocate, or describe memory, and are left to torch's CUDA code.
NO_KERNEL = {"empty", "empty_strided", "resize_", "set_", "record_stream", "is_set_to", "_efficientzerotensor"}
# These have no CUDA kernel of their own, but choose one in C++.
CHOOSING = {"copy_", "convolution", "convolution_backward"}
MAY_MIX_DEVICES = {"copy_", "_foreach_copy_", "index", "_index_put_impl_"}


def on_cpu(tensor):
    """A CPU tensor with the same memory."""
    if not tensor.numel():
        return torch.empty(tensor.shape, dtype=tensor.dtype)
    storage = tensor.untyped_storage()
    alias = torch._C._construct_storage_from_data_pointer(storage.data_ptr(), torch.device("cpu"), storage.nbytes())
    return torch.empty(0, dtype=tensor.dtype).set_(alias, tensor.storage_offset(), tensor.shape, tensor.stride())


def run(name, overload, *arguments, **keywords):
    originals, devices = {}, set()

    def inward(value):
        if isinstance(value, (list, tuple)):
            return [inward(item) for item in value]
        if isinstance(value, torch.Tensor) and (value.is_cuda or value.dim()):
            devices.add(value.device)
            alias = on_cpu(value) if value.is_cuda else value
            originals[id(alias)] = alias, value
            return alias
        return torch.device("cpu") if isinstance(value, torch.device) else value

    def outward(value):
        if isinstance(value, (list, tuple)):
            return type(value)(map(outward, value))
        if not isinstance(value, torch.Tensor):
            return value
        if id(value) not in originals:
            result = torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device=device)
        elif (result := originals[id(value)][1]).shape == value.shape:
            return result
        else:
            result.resize_(value.shape)
        on_cpu(result).copy_(value)
        return result

    device = keywords.get("device")
    arguments, keywords = inward(arguments), {key: inward(value) for key, value in keywords.items()}
    if len(devices) > 1 and name not in MAY_MIX_DEVICES:
        raise RuntimeError(f"Expected all tensors to be on the same device, but {name} found {devices}")
    device = device or next(one for one in devices if one.type == "cuda")
    return outward(getattr(getattr(torch.ops.aten, name), overload or "default")(*arguments, **keywords))


def compute_on_the_cpu(_):
    global library
    library, has_kernel = torch.library.Library("aten", "IMPL"), torch._C._dispatch_has_kernel_for_dispatch_key
    for qualified in torch._C._dispatch_get_all_op_names():
        namespace, _, operator = qualified.partition("::")
        name, _, overload = operator.partition(".")
        if namespace != "aten" or name in NO_KERNEL or not (name in CHOOSING or has_kernel(qualified, "CUDA")):
            continue
        returned = torch._C._get_schema(f"aten::{name}", overload).returns
        if not any(value.alias_info and not value.alias_info.is_write for value in returned):  # Not a view.
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                library.m.impl(operator, "CUDA", functools.partial(run, name, overload), False)
    # The fused kernels have no CPU twin, which leaves attention to plain operators.
    for kind in ("flash", "mem_efficient", "cudnn"):
        getattr(torch.backends.cuda, f"enable_{kind}_sdp")(False)
