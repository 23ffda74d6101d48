import torch.nn as nn
from torch.utils.cpp_extension import load_inline

CUDA = r"""
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>
#include <cuda_bf16.h>

constexpr int kLength = 2048, kHeadDim = 128;
constexpr int kQueryHeads = 4 * 32, kKeyHeads = 4 * 8;  // over the whole batch
constexpr int kPairs = 4;
constexpr int kRowPacks = kHeadDim / (2 * kPairs);
constexpr int kHalfPacks = kRowPacks / 2;
constexpr int kHeadPacks = kLength * kRowPacks;
constexpr int kThreads = 256;
constexpr int kHeadsPerThread = 2;
static_assert(kQueryHeads % kHeadsPerThread == 0 && kKeyHeads % kHeadsPerThread == 0);

// a * cos + sign * b * sin on eight values, in fp32 with one rounding at the end.
__device__ __forceinline__ uint4 rotate(uint4 a, uint4 b, uint4 cos, uint4 sin, float sign) {
  const auto pair = [](const uint4& pack, int i) {
    return __bfloat1622float2(reinterpret_cast<const __nv_bfloat162*>(&pack)[i]);
  };
  uint4 result;
#pragma unroll
  for (int i = 0; i < kPairs; ++i) {
    const float2 u = pair(a, i), v = pair(b, i), c = pair(cos, i), s = pair(sin, i);
    reinterpret_cast<__nv_bfloat162*>(&result)[i] =
        __floats2bfloat162_rn(fmaf(u.x, c.x, sign * v.x * s.x), fmaf(u.y, c.y, sign * v.y * s.y));
  }
  return result;
}

__global__ void __launch_bounds__(kThreads)
rope_kernel(const uint4* __restrict__ q, const uint4* __restrict__ k, const uint4* __restrict__ cos,
            const uint4* __restrict__ sin, uint4* __restrict__ q_out, uint4* __restrict__ k_out) {
  const int index = blockIdx.x * kThreads + threadIdx.x;
  const int low = index / kHalfPacks * kRowPacks + index % kHalfPacks, high = low + kHalfPacks;
  const int head = blockIdx.y * kHeadsPerThread;
  const bool is_query = head < kQueryHeads;
  const int offset = (is_query ? head : head - kQueryHeads) * kHeadPacks;
  const uint4* in = (is_query ? q : k) + offset;
  uint4* out = (is_query ? q_out : k_out) + offset;

  uint4 first[kHeadsPerThread], second[kHeadsPerThread];
#pragma unroll
  for (int h = 0; h < kHeadsPerThread; ++h) {
    first[h] = in[h * kHeadPacks + low];
    second[h] = in[h * kHeadPacks + high];
  }
  const uint4 cos_low = cos[low], cos_high = cos[high], sin_low = sin[low], sin_high = sin[high];

#pragma unroll
  for (int h = 0; h < kHeadsPerThread; ++h) {
    out[h * kHeadPacks + low] = rotate(first[h], second[h], cos_low, sin_low, -1.0f);
    out[h * kHeadPacks + high] = rotate(second[h], first[h], cos_high, sin_high, 1.0f);
  }
}

static uint4* packs(const torch::Tensor& tensor) { return static_cast<uint4*>(tensor.data_ptr()); }

std::tuple<torch::Tensor, torch::Tensor> rope(torch::Tensor q, torch::Tensor k, torch::Tensor cos, torch::Tensor sin) {
  auto q_out = torch::empty_like(q);
  auto k_out = torch::empty_like(k);
  const dim3 grid(kLength * kHalfPacks / kThreads, (kQueryHeads + kKeyHeads) / kHeadsPerThread);
  rope_kernel<<<grid, kThreads, 0, c10::cuda::getCurrentCUDAStream()>>>(
      packs(q), packs(k), packs(cos), packs(sin), packs(q_out), packs(k_out));
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return {q_out, k_out};
}
"""
CPP = """
std::tuple<torch::Tensor, torch::Tensor> rope(torch::Tensor q, torch::Tensor k, torch::Tensor cos, torch::Tensor sin);
"""
extension = load_inline("rope", CPP, CUDA, functions=["rope"], extra_cuda_cflags=["-O3"])


class ModelNew(nn.Module):
    def forward(self, q, k, cos, sin):
        return extension.rope(q, k, cos, sin)
