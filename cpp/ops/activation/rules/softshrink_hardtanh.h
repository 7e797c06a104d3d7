#pragma once

#include <cmath>

#include "../formula.h"

namespace symsum::activation::shrink {

inline Spec parse(int64_t dim, double scale) {
  return {SYMSUM_RULE_SOFTSHRINK_HARDTANH, dim, scale};
}

inline void check(const Spec& spec, const c10::SymInt&) {
  TORCH_CHECK(std::isfinite(spec.a), "softshrink_hardtanh: scale must be finite, got ", spec.a);
}

inline Parts parts(const Spec& spec, const Tensor& x) {
  const Tensor clamped = x.clamp(-1, 1);
  return {clamped, (x - clamped) * spec.a};
}

inline Parts slopes(const Spec& spec, const Tensor& x, const Parts& by) {
  return {formula::only(x.abs() < 1, by.stay), formula::only(x.abs() > 1, by.cross * spec.a)};
}

inline constexpr Traits kTraits{.id = SYMSUM_RULE_SOFTSHRINK_HARDTANH,
                                .op = "softshrink_hardtanh",
                                .arguments = "int dim=1, float scale=1.0",
                                .node = "SoftshrinkHardtanhBackward",
                                .check = check,
                                .parts = parts,
                                .slopes = slopes};

}  // namespace symsum::activation::shrink
