// `where` with three arguments.
#include <ATen/ops/result_type.h>
#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/where.h>
#include <symsum/ops.h>

#include <numeric>

#include "../support/abi.h"
#include "../support/autograd.h"
#include "../support/tensors.h"

namespace symsum {
namespace selection {

using at::Scalar;
using at::Tensor;

at::ScalarType promoted(const Tensor& a, const Tensor& b) {
  return a.dtype() == b.dtype() ? a.scalar_type() : at::result_type(a, b);
}

using Operands = std::array<const Tensor*, 3>;

/// The result's axes, outermost first, as torch's own elementwise operators order them: the first
/// operand that steps along both of two axes says which is inside the other.
at::DimVector memory_order(const Operands& operands, c10::SymIntArrayRef sizes) {
  const auto stride = [&](const Tensor& x, int64_t axis) -> c10::SymInt {
    const int64_t own = axis + x.dim() - std::ssize(sizes);
    return own >= 0 && TORCH_GUARD_OR_FALSE(x.sym_size(own).sym_eq(sizes[axis])) ? x.sym_stride(own)
                                                                                 : 0;
  };
  const auto is_inside = [&](int64_t a, int64_t b) -> std::optional<bool> {
    for (const Tensor* x : operands) {
      const c10::SymInt along_a = stride(*x, a), along_b = stride(*x, b);
      if (TORCH_GUARD_OR_FALSE(along_a.sym_eq(0)) || TORCH_GUARD_OR_FALSE(along_b.sym_eq(0)))
        continue;
      if (TORCH_GUARD_OR_FALSE(along_a.sym_gt(along_b))) return false;
      if (TORCH_GUARD_OR_FALSE(along_a.sym_lt(along_b)) ||
          TORCH_GUARD_OR_FALSE(sizes[a].sym_lt(sizes[b])))
        return true;
    }
    return std::nullopt;
  };
  at::DimVector order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  for (int64_t start = std::ssize(order) - 2; start >= 0; --start) {
    // An axis sinks past those that it is inside of, and over those that nothing compares it with.
    for (int64_t at = start, next = start + 1; next < std::ssize(order); ++next) {
      const std::optional<bool> inside = is_inside(order[at], order[next]);
      if (inside == false) break;
      if (inside == true) std::swap(order[std::exchange(at, next)], order[next]);
    }
  }
  return order;
}

/// Checks the arguments, and returns the shape that they broadcast to.
SymSizes result_sizes(const Tensor& condition, const Tensor& a, const Tensor& b) {
  TORCH_CHECK(condition.dtype() == at::kBool, "where: the condition must be bool, got ",
              condition.scalar_type());
  SymSizes sizes;
  for (const Tensor* operand : {&condition, &a, &b}) {
    check_strided("where", *operand);
    TORCH_CHECK(broadcast(sizes, operand->sym_sizes()), "where: shapes ", condition.sym_sizes(),
                ", ", a.sym_sizes(), " and ", b.sym_sizes(), " do not broadcast");
  }
  return sizes;
}

Tensor meta(const Tensor& condition, const Tensor& a, const Tensor& b) {
  const SymSizes sizes = result_sizes(condition, a, b);
  // A scalar on the CPU may accompany tensors that are elsewhere.
  const Tensor& placed = !condition.is_cpu() ? condition : !a.is_cpu() ? a : b;
  return allocate_permuted(placed, sizes, memory_order({&condition, &a, &b}, sizes),
                           promoted(a, b));
}

Tensor composite(const Tensor& condition, const Tensor& a, const Tensor& b) {
  result_sizes(condition, a, b);
  return at::where(condition, a, b);
}

Tensor cpu(const Tensor& condition, const Tensor& a, const Tensor& b) {
  const at::ScalarType dtype = promoted(a, b);
  if (!abi::dtype(dtype)) return composite(condition, a, b);
  Tensor out = meta(condition, a, b);
  abi::check("where", symsum_where(abi::in(condition), abi::in(a.to(dtype)), abi::in(b.to(dtype)),
                                   abi::out(out), abi::threads()));
  return out;
}

Tensor scalar(const Scalar& value, const Tensor& like, at::ScalarType dtype) {
  return at::scalar_tensor(value, like.options().dtype(dtype));
}

Tensor scalar_a(const Tensor& condition, const Scalar& a, const Tensor& b) {
  return symsum::where(condition, scalar(a, b, at::result_type(b, a)), b);
}

Tensor scalar_b(const Tensor& condition, const Tensor& a, const Scalar& b) {
  return symsum::where(condition, a, scalar(b, a, at::result_type(a, b)));
}

Tensor scalars(const Tensor& condition, const Scalar& a, const Scalar& b) {
  const at::ScalarType dtype = at::result_type(a, b);
  return symsum::where(condition, scalar(a, condition, dtype), scalar(b, condition, dtype));
}

/// The engine sums each gradient back over the dims that its input was broadcast along.
autograd::Tensors backward(const autograd::Call& call) {
  const Tensor& condition = call.saved.tensors[0];
  return {call.wanted[0] ? scalar_b(condition, call.grad, 0) : Tensor(),
          call.wanted[1] ? scalar_a(condition, 0, call.grad) : Tensor()};
}

Tensor differentiable(const Tensor& condition, const Tensor& a, const Tensor& b) {
  const Tensor &along_a = autograd::tangent(a), &along_b = autograd::tangent(b);
  const bool tracked = autograd::tracks({a, b}), dual = along_a.defined() || along_b.defined();
  if ((tracked || dual) && a.dtype() != b.dtype()) {
    return symsum::where(condition, a.to(promoted(a, b)), b.to(promoted(a, b)));
  }
  Tensor out = autograd::below([&] { return symsum::where(condition, a, b); });
  if (tracked)
    autograd::attach(out, "SymsumWhereBackward", backward, {a, b}, {.tensors = {condition}});
  if (dual) {
    const Tensor zero = scalar(0, out, out.scalar_type());
    const Tensor change = symsum::where(condition, along_a.defined() ? along_a : zero,
                                        along_b.defined() ? along_b : zero);
    autograd::set_tangent(out, change.expand_symint(out.sym_sizes()));
  }
  return out;
}

void define(torch::Library& library) {
  Definition(library, "where", "(Tensor condition, Tensor a, Tensor b) -> Tensor")
      .on(Key::CPU, cpu)
      .on(Key::Meta, meta)
      .on(Key::CompositeExplicitAutograd, composite)
      .on(Key::Autograd, differentiable);
  Definition(library, "where.ScalarA", "(Tensor condition, Scalar a, Tensor b) -> Tensor")
      .as(scalar_a);
  Definition(library, "where.ScalarB", "(Tensor condition, Tensor a, Scalar b) -> Tensor")
      .as(scalar_b);
  Definition(library, "where.Scalars", "(Tensor condition, Scalar a, Scalar b) -> Tensor")
      .as(scalars);
}

}  // namespace selection

at::Tensor where(const at::Tensor& condition, const at::Tensor& a, const at::Tensor& b) {
  return via_dispatcher<selection::cpu>("where", condition, a, b);
}

at::Tensor where(const at::Tensor& condition, const at::Scalar& a, const at::Tensor& b) {
  return selection::scalar_a(condition, a, b);
}

at::Tensor where(const at::Tensor& condition, const at::Tensor& a, const at::Scalar& b) {
  return selection::scalar_b(condition, a, b);
}

at::Tensor where(const at::Tensor& condition, const at::Scalar& a, const at::Scalar& b) {
  return selection::scalars(condition, a, b);
}

}  // namespace symsum
