import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

CUDA = r"""
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>
#include <cuda_bf16.h>

constexpr int kHidden = 4096;
constexpr int kPairs = 4;
constexpr int kRowPacks = kHidden / (2 * kPairs);
constexpr int kThreads = 256;
constexpr int kWarps = kThreads / 32;
constexpr int kPacksPerThread = kRowPacks / kThreads;

struct Pack {
  __nv_bfloat162 pairs[kPairs];
};

// Copied as a struct, a pack would move one pair at a time.
__device__ __forceinline__ Pack load(const uint4* source) {
  const uint4 bits = *source;
  Pack pack;
  memcpy(&pack, &bits, sizeof(bits));
  return pack;
}

__device__ __forceinline__ void store(uint4* target, const Pack& pack) {
  uint4 bits;
  memcpy(&bits, &pack, sizeof(bits));
  *target = bits;
}

__device__ __forceinline__ float block_sum(float value) {
  __shared__ float warp_sums[kWarps];
#pragma unroll
  for (int distance = 16; distance > 0; distance /= 2) value += __shfl_xor_sync(0xFFFFFFFFu, value, distance);
  if (threadIdx.x % 32 == 0) warp_sums[threadIdx.x / 32] = value;
  __syncthreads();
  float total = 0.0f;
#pragma unroll
  for (int warp = 0; warp < kWarps; ++warp) total += warp_sums[warp];
  return total;
}

__global__ void __launch_bounds__(kThreads)
residual_rmsnorm_kernel(const uint4* __restrict__ x, const uint4* __restrict__ residual,
                        const uint4* __restrict__ weight, uint4* __restrict__ normed, uint4* __restrict__ summed,
                        float eps) {
  const int first = blockIdx.x * kRowPacks + threadIdx.x;
  Pack row[kPacksPerThread], skip[kPacksPerThread];
#pragma unroll
  for (int i = 0; i < kPacksPerThread; ++i) {
    row[i] = load(x + first + i * kThreads);
    skip[i] = load(residual + first + i * kThreads);
  }

  float squares = 0.0f;
#pragma unroll
  for (int i = 0; i < kPacksPerThread; ++i) {
#pragma unroll
    for (int j = 0; j < kPairs; ++j) {
      row[i].pairs[j] = __hadd2(row[i].pairs[j], skip[i].pairs[j]);
      const float2 v = __bfloat1622float2(row[i].pairs[j]);
      squares = fmaf(v.x, v.x, fmaf(v.y, v.y, squares));
    }
    store(summed + first + i * kThreads, row[i]);
  }
  const float scale = rsqrtf(block_sum(squares) / kHidden + eps);

#pragma unroll
  for (int i = 0; i < kPacksPerThread; ++i) {
    const Pack gains = load(weight + threadIdx.x + i * kThreads);
    Pack result;
#pragma unroll
    for (int j = 0; j < kPairs; ++j) {
      const float2 v = __bfloat1622float2(row[i].pairs[j]), gain = __bfloat1622float2(gains.pairs[j]);
      result.pairs[j] = __floats2bfloat162_rn(v.x * scale * gain.x, v.y * scale * gain.y);
    }
    store(normed + first + i * kThreads, result);
  }
}

static uint4* packs(const torch::Tensor& tensor) { return static_cast<uint4*>(tensor.data_ptr()); }

std::tuple<torch::Tensor, torch::Tensor> residual_rmsnorm(torch::Tensor x, torch::Tensor residual,
                                                          torch::Tensor weight, double eps) {
  auto normed = torch::empty_like(x);
  auto summed = torch::empty_like(x);
  residual_rmsnorm_kernel<<<x.size(0), kThreads, 0, c10::cuda::getCurrentCUDAStream()>>>(
      packs(x), packs(residual), packs(weight), packs(normed), packs(summed), static_cast<float>(eps));
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return {normed, summed};
}
"""
CPP = """
std::tuple<torch::Tensor, torch::Tensor> residual_rmsnorm(torch::Tensor x, torch::Tensor residual,
                                                          torch::Tensor weight, double eps);
"""
extension = load_inline("residual_rmsnorm", CPP, CUDA, functions=["residual_rmsnorm"], extra_cuda_cflags=["-O3"])


class ModelNew(nn.Module):
    def __init__(self, hidden, eps=1e-6):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(hidden, dtype=torch.bfloat16))
        self.eps = eps

    def forward(self, x, residual):
        return extension.residual_rmsnorm(x, residual, self.weight, self.eps)
