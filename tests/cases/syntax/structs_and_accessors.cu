// Classes with device methods as arguments, and packed accessors.
#include <ATen/cuda/CUDAContext.h>
struct Square {
  float added;
  __device__ float operator()(float v) const { return __fmaf_rn(v, v, added); }
};
using Matrix = torch::PackedTensorAccessor32<float, 2, torch::RestrictPtrTraits>;
template <class Op>
__global__ void apply(const Matrix x, Matrix out, Op op) {
  out[blockIdx.x][threadIdx.x] = op(x[blockIdx.x][threadIdx.x]);
}
static Matrix view(torch::Tensor t) { return t.packed_accessor32<float, 2, torch::RestrictPtrTraits>(); }
torch::Tensor run(torch::Tensor x) {
  auto out = torch::empty_like(x);
  TORCH_CHECK(at::cuda::getCurrentDeviceProperties()->maxThreadsPerBlock >= x.size(1));
  apply<<<x.size(0), x.size(1), 0, at::cuda::getCurrentCUDAStream()>>>(view(x), view(out), Square{1});
  return out;
}
