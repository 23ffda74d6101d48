"""Put in front of each case's candidate, so that one small file tests the judge on the CPU and on a GPU alike."""

import torch
import torch.nn as nn  # noqa: F401
from torch.utils.cpp_extension import load_inline

ON_GPU = torch.cuda.is_available()


def extension(source, *functions):
    """C++ that needs no GPU code of its own."""
    return load_inline("case", source, functions=list(functions), extra_cflags=["-O3", "-march=native", "-fopenmp"])


def kernel(parameters, body):
    """A function of (n, *arguments) that runs `body` for each i below n. Pointer parameters take tensors."""
    pairs = [part.strip().rsplit(" ", 1) for part in parameters.split(",")]
    taken = ", ".join(f"{'torch::Tensor' if '*' in kind else kind} {name}" for kind, name in pairs)
    passed = ", ".join(f"({kind}){name}.data_ptr()" if "*" in kind else name for kind, name in pairs)
    head = f"void run(int64_t n, {taken})"
    if not ON_GPU:
        source = f"""
            template <class T> void atomicAdd(T* to, T value) {{ *to += value; }}
            static void each(int64_t n, {parameters}) {{ for (int64_t i = 0; i < n; ++i) {{ {body} }} }}
            {head} {{ each(n, {passed}); }}"""
        return extension(source, "run").run
    source = f"""
        #include <c10/cuda/CUDAStream.h>
        __global__ void each(int64_t n, {parameters}) {{
          int64_t i = blockIdx.x * int64_t(256) + threadIdx.x;
          if (i < n) {{ {body} }}
        }}
        {head} {{ each<<<(n + 255) / 256, 256, 0, c10::cuda::getCurrentCUDAStream()>>>(n, {passed}); }}"""
    return load_inline("case", f"{head};", source, functions=["run"]).run


def elementwise(expression):
    """A function of one float tensor; the expression's variable is v."""
    run = kernel("float* x, float* out", f"float v = x[i]; out[i] = {expression};")

    def apply(x, out=None):
        out = torch.empty_like(x) if out is None else out
        run(x.numel(), x, out)
        return out

    return apply
