#pragma once

#include <cfloat>
#include <cmath>

#include "../formula.h"

namespace symsum::activation::soft {

inline Spec parse(int64_t dim, double beta, double threshold) {
  return {SYMSUM_RULE_SOFT_SYMSUM, dim, beta, threshold};
}

inline void check(const Spec& spec, const c10::SymInt&) {
  TORCH_CHECK(FLT_MIN <= spec.a && spec.a <= FLT_MAX,
              "soft_symsum: beta must be positive and within float32's range, got ", spec.a);
  TORCH_CHECK(!std::isnan(spec.b), "soft_symsum: threshold must not be NaN");
}

inline Parts parts(const Spec& spec, const Tensor& x) {
  // As in the kernel: `at::softplus` overflows under a large threshold.
  const Tensor rounding = (x.abs() * -spec.a).exp().log1p() / spec.a;
  const auto softplus = [&](const Tensor& z) {
    return at::where(z * spec.a > spec.b, z, z.clamp_min(0) + rounding);
  };
  return {softplus(x), -softplus(-x)};
}

inline Parts slopes(const Spec& spec, const Tensor& x, const Parts& by) {
  const auto slope = [&](const Tensor& z) { return at::where(z > spec.b, 1, z.sigmoid()); };
  return {by.stay * slope(x * spec.a), by.cross * slope(x * -spec.a)};
}

inline Parts bends(const Spec& spec, const Tensor& x, const Parts& by) {
  const Tensor z = x * spec.a, bend = z.sigmoid() * (-z).sigmoid() * spec.a;
  return {by.stay * formula::unless(z > spec.b, bend),
          by.cross * formula::unless(-z > spec.b, -bend)};
}

inline constexpr Traits kTraits{.id = SYMSUM_RULE_SOFT_SYMSUM,
                                .op = "soft_symsum",
                                .arguments = "int dim=1, float beta=3.0, float threshold=20.0",
                                .node = "SoftSymsumBackward",
                                .piecewise = false,
                                .check = check,
                                .parts = parts,
                                .slopes = slopes,
                                .bends = bends};

}  // namespace symsum::activation::soft
