// A template kernel whose instances come from AT_DISPATCH, half types included.
#include <torch/extension.h>
template <typename scalar_t, int kAdded = 1>
__global__ void square(const scalar_t* __restrict__ x, scalar_t* __restrict__ out, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = float(x[i]) * float(x[i]) + kAdded;
}
torch::Tensor run(torch::Tensor x) {
  auto out = torch::empty_like(x);
  int n = x.numel();
  AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, x.scalar_type(), "square", [&] {
    square<<<(n + 255) / 256, 256>>>(x.data_ptr<scalar_t>(), out.data_ptr<scalar_t>(), n);
  });
  return out;
}
