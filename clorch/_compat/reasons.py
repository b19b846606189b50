"""Why each part of PyTorch is refused, and what to do instead."""

from __future__ import annotations

# Paths between spaces, where one that starts with a dot is under `torch`. Each covers the names that lie under it.
_REASONS = {
    ".fx.graph_module": "clorch does not read the traced modules that PyTorch pickles. Save the state_dict() there",
    ".fx": "clorch has only the core of torch.fx. Use symbolic_trace, and edit or interpret the graph that it gives",
    ".export ._export": "an exported program holds StableHLO, and no graph of aten ops. Use export, save and load",
    ".onnx": "clorch has torch.onnx.export, but not the parts of PyTorch's exporters. Call that on the module",
    ".package .nativert .utils.mobile_optimizer .utils.bundled_inputs": (
        "clorch does not have PyTorch's runtimes. Use torch.export or torch.onnx.export"
    ),
    "._dynamo ._inductor ._functorch ._guards ._decomp .compiler .utils._sympy": (
        "clorch compiles with XLA, and does not have PyTorch's compiler. Leave out what tunes or inspects that"
    ),
    "._subclasses": "clorch has no fake tensors. Use the meta device",
    ".ao .quantization .nn.quantized .nn.quantizable .nn.qat .nn.intrinsic .jit.quantized": (
        "clorch has no quantized tensors or static quantization. Use quantize_dynamic, or bfloat16"
    ),
    ".nested .masked.maskedtensor": (
        "clorch has no nested or masked tensors. Pad to one length, and keep a mask beside the tensor"
    ),
    ".mps .xpu .mtia": 'the devices of clorch are "cpu" and "cuda", which is whichever accelerator JAX finds',
    ".utils.cpp_extension .utils.hipify .classes .cuda.jiterator": (
        "clorch cannot build or load PyTorch's C++ and CUDA extensions. Use torch functions, or clorch.call_jax"
    ),
    ".jit ._jit_internal": "clorch runs scripted code as Python, and has no TorchScript graphs or archives",
    "._C": "this is part of PyTorch's C++ library, which clorch does not have",
    ".distributed.fsdp": "this is part of how PyTorch shards. Use fully_shard or FullyShardedDataParallel",
    ".distributed.tensor.parallel .distributed._shard": (
        "this is part of how PyTorch divides tensors. Use parallelize_module, with fully_shard for data parallelism"
    ),
    ".distributed.tensor.experimental": (
        "clorch has no context parallelism or custom sharding rules. Use to_local() and from_local() around the op"
    ),
    ".distributed.checkpoint": (
        "clorch's sharded checkpoints have only the default planners, FileSystemWriter and FileSystemReader. For "
        "another format, save what get_model_state_dict() gives with full_state_dict=True"
    ),
    ".distributed.rpc .distributed.autograd .distributed.nn.api ._C._distributed_rpc ._C._distributed_autograd": (
        "clorch has no remote calls (RPC). Have every rank run the program, and use collectives, or send and recv"
    ),
    ".distributed.pipelining": (
        "clorch has no pipeline parallelism. Divide a large model with fully_shard or parallelize_module"
    ),
    ".distributed.elastic .distributed.rendezvous": (
        "clorch's launcher cannot be extended or used in parts. Use torchrun, elastic_launch or a TCPStore"
    ),
    ".distributed.algorithms.ddp_comm_hooks.powerSGD_hook": (
        "clorch does not provide PowerSGD. Use default_hooks.bf16_compress_hook to halve what is sent"
    ),
    ".utils.data.datapipes .utils.data.graph .utils.data.graph_settings": (
        "clorch has no DataPipes. Subclass Dataset or IterableDataset"
    ),
    "torchvision.models": "clorch does not have this model. Copy its definition into your project",
    "torchvision.datasets": "clorch does not have this data set. Subclass Dataset to read its files",
}
_BY_PATH = {
    f"torch{path}" if path.startswith(".") else path: reason
    for paths, reason in _REASONS.items()
    for path in paths.split()
}


def stated_reason(path: str) -> str | None:
    while path and path not in _BY_PATH:
        path = path.rpartition(".")[0]
    return _BY_PATH.get(path)


def reason_for(path: str) -> str:
    return stated_reason(path) or f"clorch does not provide {path} yet"
