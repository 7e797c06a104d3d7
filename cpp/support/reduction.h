// What the reductions share with their overrides.
#pragma once

#include "abi.h"
#include "tensors.h"

namespace symsum::reduce {

using Dims = at::OptionalIntArrayRef;
using Dtype = std::optional<at::ScalarType>;
/// For each axis, whether it is reduced.
using Reduced = c10::SmallVector<bool, 8>;

inline Reduced reduced_axes(const char* op, const at::Tensor& x, Dims dims) {
  check_strided(op, x);
  const bool all = !dims || dims->empty();
  Reduced reduced(std::max<int64_t>(x.dim(), 1), all);
  for (const int64_t dim : dims.value_or(at::IntArrayRef())) {
    const int64_t axis = axis_of(op, x, dim);
    TORCH_CHECK(!reduced[axis], op, ": dim ", axis, " appears multiple times in the list of dims");
    reduced[axis] = true;
  }
  return reduced;
}

inline SymSizes result_sizes(const at::Tensor& x, const Reduced& reduced, bool keepdim) {
  SymSizes sizes;
  for (int64_t axis = 0; axis < x.dim(); ++axis) {
    if (!reduced[axis] || keepdim) sizes.push_back(reduced[axis] ? 1 : x.sym_size(axis));
  }
  return sizes;
}

/// Torch converts the input to the result's dtype first. Whether skipping that loses nothing.
inline bool sums_directly(at::ScalarType from, at::ScalarType to) {
  if (!abi::dtype(from) || !abi::dtype(to) || to == at::kBool) return false;
  if (abi::is_float(from))
    return from == to || (abi::is_float(to) && elementSize(to) > elementSize(from));
  return !abi::is_float(to) || (from != at::kLong && elementSize(to) >= 4);
}

}  // namespace symsum::reduce
