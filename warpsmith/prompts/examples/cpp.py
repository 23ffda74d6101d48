import torch.nn as nn
from torch.utils.cpp_extension import load_inline

CPP = r"""
torch::Tensor add_pair(torch::Tensor a, torch::Tensor b) {
  auto out = torch::empty_like(a);
  const float *x = a.data_ptr<float>(), *y = b.data_ptr<float>();
  float* z = out.data_ptr<float>();
  at::parallel_for(0, a.numel(), 1 << 15, [=](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) z[i] = x[i] + y[i];
  });
  return out;
}
"""
extension = load_inline("add_pair", CPP, functions=["add_pair"], extra_cflags=["-O3", "-march=native", "-fopenmp"])


class ModelNew(nn.Module):
    def forward(self, a, b):
        return extension.add_pair(a, b)
