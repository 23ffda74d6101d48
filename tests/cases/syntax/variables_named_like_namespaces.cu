// `at` and `py` are torch's namespaces too.
__global__ void square(const float* x, float* out) {
  const int py = blockIdx.x;
  const int at = threadIdx.x + blockDim.x * py;
  const float* from = x + at;
  out[at] = *from * *from + 1;
}
torch::Tensor run(torch::Tensor x) {
  using namespace at;
  auto out = empty_like(x);
  square<<<x.numel() / 256, 256>>>(x.data_ptr<float>(), out.data_ptr<float>());
  return out;
}
