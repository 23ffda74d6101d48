// Device variables that the host fills, and more shared memory than the default.
__constant__ float added[2];
static __device__ float factor;
extern "C" __global__ void square(const float* x, float* out) {
  extern __shared__ float tile[];
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  tile[20000 + threadIdx.x] = x[i];
  out[i] = factor * tile[20000 + threadIdx.x] * x[i] + added[1];
}
torch::Tensor run(torch::Tensor x) {
  auto out = torch::empty_like(x);
  int n = x.numel();
  float values[2] = {7, 1};
  cudaMemcpyToSymbol(added, values, sizeof values);
  cudaMemcpyToSymbol(factor, values + 1, sizeof(float));
  cudaFuncSetAttribute(square, cudaFuncAttributeMaxDynamicSharedMemorySize, 90000);
  square<<<n / 256, 256, 90000>>>(x.data_ptr<float>(), out.data_ptr<float>());
  return out;
}
