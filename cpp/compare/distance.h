// How far apart two kernels' results are.
#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <cmath>
#include <limits>

namespace symsum::compare {

using at::Tensor;

/// An op's results, of which some may be undefined.
using Results = std::array<Tensor, 3>;

/// The largest difference between two tensors. NaN equals NaN, and is infinitely far from a number.
inline double distance(const Tensor& a, const Tensor& b) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (a.sizes() != b.sizes()) return kInfinity;
  const at::ScalarType wide = a.is_floating_point() ? at::kDouble : at::kLong;
  if (a.dtype() == b.dtype() && a.equal(b)) return 0;
  const Tensor same = a.eq(b).logical_or_(a.isnan().logical_and_(b.isnan()));
  const Tensor gaps = a.to(wide).sub(b.to(wide)).masked_fill_(same, 0).to(at::kDouble);
  return gaps.abs_().nan_to_num_(kInfinity, kInfinity).max().item<double>();
}

inline double distance(const Results& a, const Results& b) {
  double most = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    if (a[i].defined() && b[i].defined()) most = std::max(most, distance(a[i], b[i]));
  }
  return most;
}

/// The distance that passes for rounding: half the digits of the largest finite result.
inline double rounding(const Results& results) {
  double most = 0;
  for (const Tensor& x : results) {
    if (!x.defined() || !x.is_floating_point() || x.numel() == 0) continue;
    const double share = x.element_size() == 8 ? 1e-8 : x.element_size() == 4 ? 3e-4 : 5e-2;
    most = std::max(most, share * x.abs().nan_to_num_(0, 0).max().item<double>());
  }
  return most;
}

inline bool is_narrow_float(const Tensor& x) {
  return x.defined() && x.is_floating_point() && x.dtype() != at::kDouble;
}

/// The dtype that a call's floats are converted to first, if any.
using Widen = std::optional<at::ScalarType>;

/// An argument as it would be, had the program been written in a wider float. It is
/// row-major, since some of torch's kernels are wrong on other layouts, in any dtype.
[[gnu::noinline]] inline Tensor widened(const Tensor& x, at::ScalarType dtype) {
  if (!x.defined() || !x.is_floating_point()) return x;
  return x.to(dtype, false, /*copy=*/true, at::MemoryFormat::Contiguous);
}
inline auto widened(const std::optional<Tensor>& x, at::ScalarType dtype) {
  return x ? std::optional(widened(*x, dtype)) : x;
}
inline auto widened(std::optional<at::ScalarType>, at::ScalarType dtype) { return Widen(dtype); }
inline auto widened(const auto& other, at::ScalarType) { return other; }

}  // namespace symsum::compare
