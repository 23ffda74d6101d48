// cuBLAS and torch's operators beside a kernel.
#include <ATen/cuda/CUDAContext.h>
#include <cublas_v2.h>
__global__ void square(const float* x, float* out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = x[i] * x[i];
}
torch::Tensor run(torch::Tensor x) {
  auto out = torch::empty_like(x);
  int n = x.numel();
  square<<<n / 256, 256>>>(x.data_ptr<float>(), out.data_ptr<float>());
  auto ones = torch::ones_like(x);
  float one = 1;
  cublasSaxpy(at::cuda::getCurrentCUDABlasHandle(), n, &one, ones.data_ptr<float>(), 1, out.data_ptr<float>(), 1);
  return torch::relu(out) + 0;
}
