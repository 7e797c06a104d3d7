// An activation with its arguments, and the checks that every device shares.
#pragma once

#include <cfloat>
#include <cmath>

#include "../../support/abi.h"
#include "../../support/dispatch.h"

namespace symsum::activation {

struct Traits {
  const char* op;
  const char* node;
  /// Piecewise linear: it has a mask and an in-place form, and no curvature.
  bool piecewise;
  bool takes_integers;
};

/// Indexed by `SymsumRule`.
inline constexpr Traits kTraits[] = {
    {"symsum", "SymsumBackward", true, true},
    {"soft_symsum", "SoftSymsumBackward", false, false},
    {"softshrink_hardtanh", "SoftshrinkHardtanhBackward", true, false},
    {"maxmin", "MaxminBackward", true, true},
};

/// The operators that all activations share take this as `int rule, int dim, float a, float b`.
struct Spec {
  int64_t rule;
  int64_t dim;
  double a = 0;
  double b = 0;

  const Traits& traits() const {
    TORCH_CHECK(0 <= rule && rule < std::ssize(kTraits), "symsum: unknown activation rule ", rule);
    return kTraits[rule];
  }

  operator SymsumActivation() const { return {static_cast<uint32_t>(rule), dim, {a, b}}; }

  void check(const at::Tensor& x) const {
    const char* op = traits().op;
    check_strided(op, x);
    const int64_t axis = axis_of(op, x, dim);
    const auto type = x.scalar_type();
    const bool is_signed =
        at::isIntegralType(type, /*includeBool=*/false) && at::isSignedType(type);
    TORCH_CHECK(abi::is_float(type) || (is_signed && traits().takes_integers), op,
                ": unsupported dtype ", type, "; expected float32, float64, float16",
                traits().takes_integers ? ", bfloat16 or a signed integer" : " or bfloat16");
    if (rule == SYMSUM_RULE_SOFT_SYMSUM) {
      TORCH_CHECK(FLT_MIN <= a && a <= FLT_MAX, op,
                  ": beta must be positive and within float32's range, got ", a);
      TORCH_CHECK(!std::isnan(b), op, ": threshold must not be NaN");
    } else if (rule == SYMSUM_RULE_SOFTSHRINK_HARDTANH) {
      TORCH_CHECK(std::isfinite(a), op, ": scale must be finite, got ", a);
    } else if (rule == SYMSUM_RULE_MAXMIN) {
      const c10::SymInt channels = x.dim() == 0 ? 1 : x.sym_size(axis);
      TORCH_CHECK(channels % 2 == 0, op, ": dim ", dim, " has an odd number of channels, ",
                  channels);
    }
  }

  /// The CPU kernels make this check themselves.
  void check_in_place(const at::Tensor& x) const {
    check(x);
    abi::check_overlap(traits().op, x);
  }

  /// For an operator that also takes a gradient or a tangent.
  void check(const at::Tensor& vector, const at::Tensor& x) const {
    check(x);
    TORCH_CHECK(vector.sym_sizes() == x.sym_sizes() && vector.dtype() == x.dtype() &&
                    vector.device() == x.device(),
                traits().op, ": the gradient or tangent (", vector.toString(), vector.sym_sizes(),
                ") does not match the input (", x.toString(), x.sym_sizes(), ")");
  }
};

}  // namespace symsum::activation
