import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

PERM = torch.randperm(36, generator=torch.Generator().manual_seed(10))

CUDA = r"""
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>

__global__ void gather_kernel(const float* __restrict__ x, const int* __restrict__ index, float* __restrict__ out,
                              int row_size) {
  out[blockIdx.x * blockDim.x + threadIdx.x] = x[blockIdx.x * row_size + index[threadIdx.x]];
}

torch::Tensor gather_rows(torch::Tensor x, torch::Tensor index) {
  auto out = torch::empty(x.sizes(), x.options());
  gather_kernel<<<x.size(0), index.numel(), 0, c10::cuda::getCurrentCUDAStream()>>>(
      x.data_ptr<float>(), index.data_ptr<int>(), out.data_ptr<float>(), x.stride(0));
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return out;
}
"""
CPP = "torch::Tensor gather_rows(torch::Tensor x, torch::Tensor index);"
extension = load_inline("permute_columns", CPP, CUDA, functions=["gather_rows"], extra_cuda_cflags=["-O3"])


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("index", PERM.int(), persistent=False)

    def forward(self, x):
        return extension.gather_rows(x, self._buffers["index"])
