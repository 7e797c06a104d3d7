// A libtorch program with no Python in the process.
#include <ATen/ATen.h>
#include <dlfcn.h>
#include <symsum/ops.h>

#include <iostream>

int main() {
  const at::Tensor x = at::tensor({1.0f, -2.0f, -3.0f, 4.0f}).view({1, 4}).requires_grad_();
  const at::Tensor y = symsum::symsum(x);
  symsum::sum(y * at::arange(4)).backward();
  TORCH_CHECK(y[0].equal(at::tensor({-2.0f, 0.0f, 0.0f, 2.0f})));
  TORCH_CHECK(x.grad()[0].equal(at::tensor({0.0f, 3.0f, 0.0f, 3.0f})));

  TORCH_CHECK(symsum::maxmin(x, 1, "adjacent")[0].equal(at::tensor({1.0f, -2.0f, 4.0f, -3.0f})));
  TORCH_CHECK(symsum::paired_linear(x, x).item<float>() == 30);
  TORCH_CHECK(symsum::find(x, "<", 0).equal(at::nonzero(x < 0)));
  TORCH_CHECK(symsum::where(x < 0)[1].equal(at::where(x < 0)[1]));
  TORCH_CHECK(symsum::where(x < 0, 0, x).equal(x.relu()));

  // Torch adds these in float32 alone, and so loses the ones.
  const at::Tensor terms = at::ones({1 << 12, 2, 2, 2});
  terms.select(0, 0).fill_(1 << 25);
  const auto total = [&] { return terms.sum({0, 2})[0][0].item<double>(); };
  const double theirs = total();
  {
    const symsum::AccelerateGuard on({.skip = {"where"}, .min_elements = 0});
    TORCH_CHECK(symsum::is_accelerated());
    TORCH_CHECK(total() != theirs && total() == symsum::sum(terms, {0, 2})[0][0].item<double>());
  }
  TORCH_CHECK(!symsum::is_accelerated() && total() == theirs);

  // Neither Python nor the Rust library's symbols are in the process's namespace.
  TORCH_CHECK(!dlsym(RTLD_DEFAULT, "Py_Initialize") && !dlsym(RTLD_DEFAULT, "symsum_sum"));
  std::cout << "C++ consumer: ok\n";
}
