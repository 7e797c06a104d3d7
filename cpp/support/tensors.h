// Making outputs, and the shapes and dtypes that they need.
#pragma once

#include <ATen/EmptyTensor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/empty_permuted.h>
#include <c10/util/safe_numerics.h>

#include <ranges>

#include "allocator.h"
#include "dispatch.h"

namespace symsum {

using SymSizes = c10::SymDimVector;

/// A CPU tensor for the result of one of our own operators.
inline at::Tensor allocate_strided(at::IntArrayRef sizes, at::IntArrayRef strides,
                                   at::ScalarType dtype) {
  return at::detail::empty_strided_generic(sizes, strides, memory::for_results(),
                                           c10::DispatchKeySet(Key::CPU), dtype);
}

/// `at::empty_like`. The common case skips two trips through the dispatcher, which show on a
/// small tensor.
inline at::Tensor allocate_like(const at::Tensor& x) {
  if (x.is_cpu() && is_plain(x) && x.is_non_overlapping_and_dense()) {
    return allocate_strided(x.sizes(), x.strides(), x.scalar_type());
  }
  return at::empty_like(x);
}

/// A contiguous tensor on the device of `x`.
inline at::Tensor allocate(const at::Tensor& x, c10::SymIntArrayRef sizes, at::ScalarType dtype) {
  if (x.is_cpu() && is_plain(x)) {
    return at::detail::empty_generic(C10_AS_INTARRAYREF_SLOW(sizes), memory::for_results(),
                                     c10::DispatchKeySet(Key::CPU), dtype, std::nullopt);
  }
  return at::empty_symint(sizes, x.options().dtype(dtype));
}

/// A dense tensor on the device of `x`, whose axes lie in `order`, outermost first.
inline at::Tensor allocate_permuted(const at::Tensor& x, c10::SymIntArrayRef sizes,
                                    at::IntArrayRef order, at::ScalarType dtype) {
  const auto axes = std::views::iota(0, static_cast<int>(sizes.size()));
  // Torch also reports a bad order.
  if (!x.is_cpu() || !is_plain(x) || !std::ranges::is_permutation(order, axes)) {
    return at::empty_permuted_symint(sizes, order, x.options().dtype(dtype));
  }
  const at::IntArrayRef shape = C10_AS_INTARRAYREF_SLOW(sizes);
  at::DimVector strides(order.size(), 1);
  for (size_t i = order.size(); i > 1; --i) {
    const int64_t size = std::max<int64_t>(shape[order[i - 1]], 1);
    TORCH_CHECK(!c10::mul_overflows(strides[order[i - 1]], size, &strides[order[i - 2]]),
                "symsum: the strides of shape ", shape, " overflow");
  }
  return allocate_strided(shape, strides, dtype);
}

/// Halves compute in float32.
inline at::Tensor widen(const at::Tensor& x) {
  return at::isReducedFloatingType(x.scalar_type()) ? x.to(at::kFloat) : x;
}

/// Widens `joint` to the shape that it and `sizes` broadcast to. False if they do not, so that
/// the caller can name its operator and shapes, as `at::infer_size` would not.
inline bool broadcast(SymSizes& joint, c10::SymIntArrayRef sizes) {
  if (sizes.size() > joint.size()) joint.insert(joint.begin(), sizes.size() - joint.size(), 1);
  auto so_far = joint.end() - sizes.size();
  for (const c10::SymInt& size : sizes) {
    if (TORCH_GUARD_OR_FALSE(so_far->sym_eq(1))) {
      *so_far = size;
    } else if (!TORCH_GUARD_OR_FALSE(size.sym_eq(1)) &&
               !size.sym_eq(*so_far).expect_true(__FILE__, __LINE__)) {
      return false;
    }
    ++so_far;
  }
  return true;
}

}  // namespace symsum
