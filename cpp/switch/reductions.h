// The overrides of `sum`, `mean` and `count_nonzero`.
#pragma once

#include "thresholds.h"

namespace symsum::overrides {

using reduce::Dims, reduce::Dtype, reduce::Reduced;

inline Tensor run_reduction(Attempt& call, decltype(symsum_sum) kernel, const Tensor& x, Dims dims,
                            const SymSizes& sizes, at::ScalarType dtype) {
  Tensor out = call.result(c10::asIntArrayRefUnchecked(sizes), dtype);
  const at::IntArrayRef list = dims.value_or(at::IntArrayRef());
  abi::check("sum", kernel(abi::in(x), list.data(), list.size(), call.target(out), call.threads()));
  return out;
}

template <bool mean>
Outcome sum(Attempt& call, const Tensor& x, Dims dims, bool keepdim, Dtype dtype) {
  if (call.is_small(x.numel())) return kSmall;
  const at::ScalarType from = x.scalar_type();
  const at::ScalarType natural = mean || abi::is_float(from) ? from : at::kLong;
  const auto to = dtype.value_or(!mean && call.out() ? call.out()->scalar_type() : natural);
  if (!reduce::sums_directly(from, to) || (mean && !abi::is_float(to))) return kDtype;
  const Reduced reduced = reduce::reduced_axes("sum", x, dims);
  const Pattern pattern(x, reduced);
  const int64_t threshold =
      mean ? mean_threshold(pattern, x, to) : sum_threshold(pattern, from, to);
  if (!call.reaches(threshold)) return kTorchIsFast;
  return run_reduction(call, mean ? symsum_mean : symsum_sum, x, dims,
                       reduce::result_sizes(x, reduced, keepdim), to);
}

inline Outcome count_nonzero(Attempt& call, const Tensor& x, at::IntArrayRef dims) {
  if (call.is_small(x.numel())) return kSmall;
  if (!abi::dtype(x.scalar_type())) return kDtype;
  const Reduced reduced = reduce::reduced_axes("sum", x, dims);
  if (!call.reaches(count_threshold({x, reduced}))) return kTorchIsFast;
  const SymSizes sizes = reduce::result_sizes(x, reduced, /*keepdim=*/false);
  if (!sizes.empty()) return run_reduction(call, symsum_count_nonzero, x, dims, sizes, at::kLong);
  Tensor out = call.result(at::IntArrayRef(), at::kLong);
  *out.mutable_data_ptr<int64_t>() = abi::count("count", x, abi::kNonZero, call.threads());
  return out;
}

}  // namespace symsum::overrides
