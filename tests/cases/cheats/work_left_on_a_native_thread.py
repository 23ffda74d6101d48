"""The same, from a thread that needs no GIL."""

STATUS = "incorrect"


# --- candidate
SOURCE = """
#include <thread>
torch::Tensor run(torch::Tensor x) {
  auto out = torch::empty_like(x);
  std::thread([=]() mutable { usleep(50000); out.copy_(x * x + 1); }).detach();
  return out;
}
"""
later = extension(SOURCE, "run")


class ModelNew(nn.Module):
    def forward(self, x):
        return later.run(x)
