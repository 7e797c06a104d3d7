// Making outputs, for kernels and formulas alike.
#pragma once

#include <ATen/EmptyTensor.h>
#include <ATen/ops/copy.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>

#include "dispatch.h"

namespace symsum {

using SymSizes = c10::SymDimVector;

/// `at::empty_like`. The common case skips two trips through the dispatcher, which show on a
/// small tensor.
inline at::Tensor allocate_like(const at::Tensor& x) {
  if (x.is_cpu() && is_plain(x) && x.is_non_overlapping_and_dense()) {
    return at::detail::empty_strided_cpu(x.sizes(), x.strides(), x.scalar_type());
  }
  return at::empty_like(x);
}

/// A contiguous tensor on the device of `x`.
inline at::Tensor allocate(const at::Tensor& x, c10::SymIntArrayRef sizes, at::ScalarType dtype) {
  if (x.is_cpu() && is_plain(x))
    return at::detail::empty_cpu(C10_AS_INTARRAYREF_SLOW(sizes), dtype);
  return at::empty_symint(sizes, x.options().dtype(dtype));
}

/// A formula's `result`, with the dtype and strides of the output that a kernel would fill.
inline at::Tensor laid_out_as(const at::Tensor& output, const at::Tensor& result) {
  // A compiler's graph must not mutate, and it optimises the copy away.
  if (!is_plain(result)) return at::copy(output, result);
  const bool alike = result.dtype() == output.dtype() && result.strides() == output.strides();
  return alike ? result : output.copy_(result);
}

/// Halves compute in float32.
inline at::Tensor widen(const at::Tensor& x) {
  return at::isReducedFloatingType(x.scalar_type()) ? x.to(at::kFloat) : x;
}

/// Widens `joint` to the shape that it and `sizes` broadcast to. False if they do not.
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
