// The overrides that find the largest and the smallest elements.
#pragma once

#include "reductions.h"

namespace symsum::overrides {

/// The values, if they are wanted, and the indices.
[[gnu::noinline]] inline Outcome extreme(Attempt& call, decltype(symsum_argmax) kernel,
                                         const Tensor& x, std::optional<int64_t> dim, bool keepdim,
                                         bool with_values) {
  if (call.is_small(x.numel()) || x.dim() == 0) return kSmall;
  if (!has_kernels(x) || (x.dtype() == at::kBool && !with_values)) return kDtype;
  const Over over(x, dim ? at::IntArrayRef(*dim) : at::IntArrayRef(), keepdim);
  if (!call.reaches(extreme_threshold(over.pattern()))) return kTorchIsFast;
  const Tensor indices = call.result(over.sizes, at::kLong);
  const Tensor values = with_values ? call.result(over.sizes, x.scalar_type()) : Tensor();
  run(kernel(abi::in(x), over.dims.data(), over.dims.size(), call.target(indices),
             call.target(values), call.threads()));
  return with_values ? Outcome(values, indices) : indices;
}

template <auto kernel>
Outcome position(Attempt& call, const Tensor& x, std::optional<int64_t> dim, bool keepdim) {
  return extreme(call, kernel, x, dim, keepdim, false);
}

template <auto kernel>
Outcomes<2> value_and_position(Attempt& call, const Tensor& x, int64_t dim, bool keepdim) {
  return extreme(call, kernel, x, dim, keepdim, true);
}

[[gnu::noinline]] inline Outcome bounds(Attempt& call, const Tensor& x, at::IntArrayRef dims,
                                        bool keepdim, bool with_min, bool with_max) {
  if (call.is_small(x.numel()) || x.dim() == 0) return kSmall;
  if (!has_kernels(x)) return kDtype;
  const Over over(x, dims, keepdim);
  if (!call.reaches(bounds_threshold(over.pattern(), with_min && with_max && !dims.empty())))
    return kTorchIsFast;
  const auto make = [&](bool wanted) {
    return wanted ? call.result(over.sizes, x.scalar_type()) : Tensor();
  };
  const Tensor min = make(with_min), max = make(with_max);
  run(symsum_min_max(abi::in(x), dims.data(), dims.size(), call.target(min), call.target(max),
                     call.threads()));
  return with_min ? Outcome(min, max) : max;
}

template <bool largest>
Outcome bound(Attempt& call, const Tensor& x, at::IntArrayRef dims, bool keepdim) {
  return bounds(call, x, dims, keepdim, !largest, largest);
}

inline Outcomes<2> both_bounds(Attempt& call, const Tensor& x, std::optional<int64_t> dim,
                               bool keepdim) {
  return bounds(call, x, dim ? at::IntArrayRef(*dim) : at::IntArrayRef(), keepdim, true, true);
}

}  // namespace symsum::overrides
