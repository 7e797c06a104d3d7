// The row-paired kernels. The public operators all call `_paired`, with gamma as a 0-dim tensor.
#include <ATen/ExpandUtils.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/where.h>
#include <ATen/ops/zeros_like.h>
#include <symsum/ops.h>

#include "../support/abi.h"
#include "../support/autograd.h"
#include "../support/tensors.h"

namespace symsum {
namespace paired {

using at::Tensor;
using autograd::Tensors;
using Wanted = std::array<bool, 3>;

constexpr double kLeastGamma = 1e-6;

const char* name(int64_t kind) {
  static constexpr const char* names[] = {"paired_linear", "paired_rbf", "paired_kernel"};
  TORCH_CHECK(0 <= kind && kind < std::ssize(names), "symsum: unknown paired kernel ", kind);
  return names[kind];
}

/// Checks the arguments, and returns the shape of the result.
SymSizes pairs(int64_t kind, const Tensor& x1, const Tensor& x2, const Tensor& gamma) {
  const char* op = name(kind);
  for (const Tensor* operand : {&x1, &x2, &gamma}) check_strided(op, *operand);
  TORCH_CHECK(x1.device() == x2.device(), op, ": x1 is on ", x1.device(), " but x2 is on ",
              x2.device());
  TORCH_CHECK(x1.dtype() == x2.dtype(), op, ": x1 has dtype ", x1.scalar_type(), " but x2 has ",
              x2.scalar_type());
  TORCH_CHECK(abi::is_float(x1.scalar_type()), op, ": unsupported dtype ", x1.scalar_type(),
              "; expected float32, float64, float16 or bfloat16");
  TORCH_CHECK(x1.dim() > 0 && x2.dim() > 0 && x1.sym_size(-1) == x2.sym_size(-1), op,
              ": x1 and x2 need rows of one width, got shapes ", x1.sym_sizes(), " and ",
              x2.sym_sizes());
  TORCH_CHECK(gamma.dim() == 0 && !gamma.is_complex(), op, ": gamma must be one real number");
  TORCH_CHECK(gamma.is_cpu() || gamma.device() == x1.device(), op, ": gamma is on ", gamma.device(),
              " but the rows are on ", x1.device());
  SymSizes sizes(x1.sym_sizes().slice(0, x1.dim() - 1));
  TORCH_CHECK(broadcast(sizes, x2.sym_sizes().slice(0, x2.dim() - 1)), op, ": shapes ",
              x1.sym_sizes(), " and ", x2.sym_sizes(), " do not broadcast");
  return sizes;
}

/// The kernels and their derivatives in ATen ops, which do make tensors of the broadcast size.
struct Formula {
  int64_t kind;
  Tensor a, b, gamma;
  /// For `paired_kernel`, whether it is RBF: a tensor, so that tracing need not know gamma.
  Tensor is_rbf;

  Formula(int64_t kind, const Tensor& x1, const Tensor& x2, const Tensor& given)
      : kind(kind), a(widen(x1)), b(widen(x2)), gamma(given.to(a.dtype())) {
    if (kind != SYMSUM_PAIRED_KIND_BY_GAMMA) return;
    is_rbf = given.to(at::kDouble) > kLeastGamma;
    gamma = at::where(is_rbf, gamma, 0);
  }

  Tensor choose(auto rbf, auto linear) const {
    if (is_rbf.defined()) return at::where(is_rbf, rbf(), linear());
    return kind == SYMSUM_PAIRED_KIND_RBF ? rbf() : linear();
  }

  Tensor distance() const { return (a - b).square().sum(-1); }
  Tensor rbf() const { return (distance() * -gamma).exp(); }

  Tensor value() const {
    return choose([&] { return rbf(); }, [&] { return (a * b).sum(-1); });
  }

  /// The derivative of each pair's value by x1, x2 or gamma. Gamma counts as a row of width 1.
  Tensor slope(size_t input) const {
    if (input == 2) {
      return choose([&] { return -distance() * rbf(); }, [&] { return at::zeros_like(distance()); })
          .unsqueeze(-1);
    }
    const Tensor &own = input == 0 ? a : b, &other = input == 0 ? b : a;
    return choose([&] { return (rbf() * gamma * -2).unsqueeze(-1) * (own - other); },
                  [&] { return other + at::zeros_like(own); });
  }
};

Tensor meta(int64_t kind, const Tensor& x1, const Tensor& x2, const Tensor& gamma) {
  return allocate(x1, pairs(kind, x1, x2, gamma), x1.scalar_type());
}

Tensor composite(int64_t kind, const Tensor& x1, const Tensor& x2, const Tensor& gamma) {
  pairs(kind, x1, x2, gamma);
  return Formula(kind, x1, x2, gamma).value().to(x1.dtype()).contiguous();
}

Tensor cpu(int64_t kind, const Tensor& x1, const Tensor& x2, const Tensor& gamma) {
  Tensor out = meta(kind, x1, x2, gamma);
  abi::check(name(kind), symsum_paired_forward(kind, gamma.item<double>(), abi::in(x1), abi::in(x2),
                                               abi::out(out), abi::threads()));
  return out;
}

Tensor call(int64_t kind, const Tensor& x1, const Tensor& x2, const Tensor& gamma) {
  return via_dispatcher<cpu>("_paired", kind, x1, x2, gamma);
}

/// `gradient(i, input)` for each of x1, x2 and gamma that is wanted.
Tensors each_wanted(int64_t kind, const std::array<Tensor, 3>& inputs, const Tensor& grad,
                    Wanted wanted, auto gradient) {
  const SymSizes sizes = pairs(kind, inputs[0], inputs[1], inputs[2]);
  check_strided(name(kind), grad);
  TORCH_CHECK(grad.sym_sizes() == c10::SymIntArrayRef(sizes), name(kind),
              ": the gradient has shape ", grad.sym_sizes(), ", expected ",
              c10::SymIntArrayRef(sizes));
  Tensors grads;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (wanted[i]) grads.push_back(gradient(i, inputs[i]));
  }
  return grads;
}

Tensors backward_meta(int64_t kind, const Tensor& x1, const Tensor& x2, const Tensor& gamma,
                      const Tensor& grad, Wanted wanted) {
  return each_wanted(kind, {x1, x2, gamma}, grad, wanted, [](size_t, const Tensor& input) {
    return allocate(input, input.sym_sizes(), input.scalar_type());
  });
}

Tensors backward_composite(int64_t kind, const Tensor& x1, const Tensor& x2, const Tensor& gamma,
                           const Tensor& grad, Wanted wanted) {
  return each_wanted(kind, {x1, x2, gamma}, grad, wanted, [&](size_t i, const Tensor& input) {
    const Tensor full = widen(grad).unsqueeze(-1) * Formula(kind, x1, x2, gamma).slope(i);
    return at::sum_to(full, input.sym_sizes()).to(input.device(), input.scalar_type()).contiguous();
  });
}

Tensors backward_cpu(int64_t kind, const Tensor& x1, const Tensor& x2, const Tensor& gamma,
                     const Tensor& grad, Wanted wanted) {
  Tensors grads = backward_meta(kind, x1, x2, gamma, grad, wanted);
  std::optional<abi::Argument> first, second;
  if (wanted[0]) first = abi::out(grads[0]);
  if (wanted[1]) second = abi::out(grads[wanted[0]]);
  double for_gamma = 0;
  abi::check(name(kind), symsum_paired_backward(
                             kind, gamma.item<double>(), abi::in(x1), abi::in(x2), abi::in(grad),
                             first ? &first->view : nullptr, second ? &second->view : nullptr,
                             wanted[2] ? &for_gamma : nullptr, abi::threads()));
  if (wanted[2]) grads.back().copy_(at::scalar_tensor(for_gamma, at::kDouble));
  return grads;
}

Tensors backward(const autograd::Call& call) {
  const int64_t kind = call.saved.ints[0];
  const Tensor &x1 = call.saved.tensors[0], &x2 = call.saved.tensors[1],
               &gamma = call.saved.tensors[2];
  const Wanted wanted{call.wanted[0], call.wanted[1], call.wanted[2]};
  const bool fused = std::ranges::all_of(std::array{call.grad, x1, x2, gamma}, autograd::is_final);
  const auto kernel = [&] {
    return via_dispatcher<backward_cpu>("_paired_backward", kind, x1, x2, gamma, call.grad, wanted);
  };
  const Tensors found =
      fused ? autograd::below(kernel) : backward_composite(kind, x1, x2, gamma, call.grad, wanted);
  Tensors grads;
  auto next = found.begin();
  for (const bool want : wanted) grads.push_back(want ? *next++ : Tensor());
  return grads;
}

Tensor differentiable(int64_t kind, const Tensor& x1, const Tensor& x2, const Tensor& gamma) {
  using autograd::primal;
  Tensor out = autograd::below([&] { return call(kind, x1, x2, gamma); }), change;
  const Tensors inputs{x1, x2, gamma};
  if (autograd::tracks(inputs)) {
    autograd::attach(out, "PairedBackward", backward, inputs, {.tensors = inputs, .ints = {kind}});
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (const Tensor& tangent = autograd::tangent(inputs[i]); tangent.defined()) {
      const Formula formula(kind, primal(x1), primal(x2), primal(gamma));
      change = autograd::plus(change, (formula.slope(i) * tangent).sum(-1));
    }
  }
  if (change.defined()) autograd::set_tangent(out, change.to(out.dtype()));
  return out;
}

/// Under autocast, rows of two dtypes meet in float32, as those of `cdist` do.
template <Key key>
Tensor autocast(int64_t kind, const Tensor& x1, const Tensor& x2, const Tensor& gamma) {
  const c10::impl::ExcludeDispatchKeyGuard below(key);
  if (x1.dtype() == x2.dtype()) return call(kind, x1, x2, gamma);
  return call(kind, widen(x1), widen(x2), gamma);
}

Tensor rbf(const Tensor& x1, const Tensor& x2, double gamma) {
  return call(SYMSUM_PAIRED_KIND_RBF, x1, x2, at::scalar_tensor(gamma, at::kDouble));
}

Tensor linear(const Tensor& x1, const Tensor& x2) {
  return call(SYMSUM_PAIRED_KIND_LINEAR, x1, x2, at::scalar_tensor(0, at::kDouble));
}

Tensor by_gamma(const Tensor& x1, const Tensor& x2, double gamma) {
  return gamma > kLeastGamma ? rbf(x1, x2, gamma) : paired::linear(x1, x2);
}

template <SymsumPairedKind kind>
Tensor with_tensor(const Tensor& x1, const Tensor& x2, const Tensor& gamma) {
  TORCH_CHECK(gamma.sym_numel() == 1, name(kind), ": gamma must have one element, got shape ",
              gamma.sym_sizes());
  return call(kind, x1, x2, gamma.dim() == 0 ? gamma : gamma.squeeze());
}

void define(torch::Library& library) {
  const std::string number = "(Tensor x1, Tensor x2, float gamma) -> Tensor";
  const std::string tensor = "(Tensor x1, Tensor x2, Tensor gamma) -> Tensor";
  // Overloads are tried in this order, and a one-element tensor would pass for a float.
  Definition(library, "paired_rbf.Tensor", tensor).as(with_tensor<SYMSUM_PAIRED_KIND_RBF>);
  Definition(library, "paired_kernel.Tensor", tensor).as(with_tensor<SYMSUM_PAIRED_KIND_BY_GAMMA>);
  Definition(library, "paired_rbf", number).as(rbf);
  Definition(library, "paired_kernel", number).as(by_gamma);
  Definition(library, "paired_linear", "(Tensor x1, Tensor x2) -> Tensor").as(linear);
  Definition(library, "_paired", "(int kind, Tensor x1, Tensor x2, Tensor gamma) -> Tensor")
      .on(Key::CPU, cpu)
      .on(Key::Meta, meta)
      .on(Key::CompositeExplicitAutograd, composite)
      .on(Key::AutocastCPU, autocast<Key::AutocastCPU>)
      .on(Key::AutocastCUDA, autocast<Key::AutocastCUDA>)
      .on(Key::Autograd, differentiable);
  Definition(
      library, "_paired_backward",
      "(int kind, Tensor x1, Tensor x2, Tensor gamma, Tensor grad, bool[3] wanted) -> Tensor[]")
      .on(Key::CPU, backward_cpu)
      .on(Key::Meta, backward_meta)
      .on(Key::CompositeExplicitAutograd, backward_composite)
      .refuse_derivatives();
}

}  // namespace paired

at::Tensor paired_rbf(const at::Tensor& x1, const at::Tensor& x2, double gamma) {
  return paired::rbf(x1, x2, gamma);
}

at::Tensor paired_rbf(const at::Tensor& x1, const at::Tensor& x2, const at::Tensor& gamma) {
  return paired::with_tensor<SYMSUM_PAIRED_KIND_RBF>(x1, x2, gamma);
}

at::Tensor paired_linear(const at::Tensor& x1, const at::Tensor& x2) {
  return paired::linear(x1, x2);
}

at::Tensor paired_kernel(const at::Tensor& x1, const at::Tensor& x2, double gamma) {
  return paired::by_gamma(x1, x2, gamma);
}

at::Tensor paired_kernel(const at::Tensor& x1, const at::Tensor& x2, const at::Tensor& gamma) {
  return paired::with_tensor<SYMSUM_PAIRED_KIND_BY_GAMMA>(x1, x2, gamma);
}

}  // namespace symsum
