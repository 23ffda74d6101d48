// Internal linkage, a launch inside a macro, and a qualifier behind one.
#define INLINE __device__ __forceinline__
#define LAUNCH(threads, ...)                  \
  detail::square<threads><<<n / threads,      \
                            threads>>>(__VA_ARGS__)
namespace detail {
namespace {
constexpr float kOne = 1;
INLINE float apply(float v) { return fmaf(v, v, kOne); }
template <int kThreads>
static __global__ void __launch_bounds__(kThreads) square(const float* x, float* out) {
  int i = blockIdx.x * kThreads + threadIdx.x;
  out[i] = apply(x[i]);  // "} <<<" in a comment
}
}
}  // namespace detail
torch::Tensor run(torch::Tensor x) {
  auto out = torch::empty_like(x);
  int n = x.numel();
  if (max(n, 1) > 1024) LAUNCH(256, x.data_ptr<float>(), out.data_ptr<float>()); else LAUNCH(32, x.data_ptr<float>(), out.data_ptr<float>());
  return out;
}
