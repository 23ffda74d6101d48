// A kernel that is launched by its address, with cooperative groups.
#include <cooperative_groups.h>
namespace cg = cooperative_groups;
__global__ void square(const float* x, float* out) {
  cg::grid_group grid = cg::this_grid();
  out[grid.thread_rank()] = x[grid.thread_rank()] * x[grid.thread_rank()];
  grid.sync();
  out[grid.size() - 1 - grid.thread_rank()] += 1;
}
torch::Tensor run(torch::Tensor x) {
  auto out = torch::empty_like(x);
  int n = x.numel();
  float *from = x.data_ptr<float>(), *to = out.data_ptr<float>();
  void* arguments[] = {&from, &to};
  cudaLaunchCooperativeKernel((void*)square, n / 1024, 1024, arguments);
  return out;
}
