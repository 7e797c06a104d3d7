// An activation with its arguments, and the checks that every device shares.
#pragma once

#include "../../support/abi.h"
#include "../../support/dispatch.h"

namespace symsum::activation {

using at::Tensor;
struct Spec;

/// Each activation is `stay(x) + R(cross(x))`, where `R` moves every channel to its partner.
struct Parts {
  Tensor stay;
  Tensor cross;
};

/// `by` times some derivative of the two parts at `x`.
using Derivative = Parts (*)(const Spec&, const Tensor& x, const Parts& by);

/// All that the layer knows of an activation. Each has a file in `rules`.
struct Traits {
  SymsumRule id;
  const char* op;
  /// Those of its schema, after `x`.
  const char* arguments;
  const char* node;
  /// Piecewise linear: it has a mask and an in-place form, and no `bends`.
  bool piecewise = true;
  bool takes_integers = false;
  /// Refuses bad parameters, given the number of channels.
  void (*check)(const Spec&, const c10::SymInt&) = [](const Spec&, const c10::SymInt&) {};
  /// Whether each channel's partner is its neighbour.
  bool (*adjacent)(const Spec&) = [](const Spec&) { return false; };
  /// Its formula in ATen ops, with the first and second derivatives.
  Parts (*parts)(const Spec&, const Tensor&);
  Derivative slopes, bends = nullptr;
};

const Traits& traits_of(int64_t id);

/// The operators that all activations share take this as `int rule, int dim, float a, float b`.
struct Spec {
  int64_t rule;
  int64_t dim;
  double a = 0;
  double b = 0;

  const Traits& traits() const { return traits_of(rule); }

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
    traits().check(*this, x.dim() == 0 ? 1 : x.sym_size(axis));
  }

  /// The CPU kernels make this check themselves.
  void check_in_place(const at::Tensor& x) const {
    check(x);
    abi::check_overlap(traits().op, x);
  }

  /// For an operator that also takes a gradient or a tangent.
  void check(const at::Tensor& vector, const at::Tensor& x) const {
    check(x);
    check_strided(traits().op, vector);
    TORCH_CHECK(vector.sym_sizes() == x.sym_sizes() && vector.dtype() == x.dtype() &&
                    vector.device() == x.device(),
                traits().op, ": the gradient or tangent (", vector.toString(), vector.sym_sizes(),
                ") does not match the input (", x.toString(), x.sym_sizes(), ")");
  }
};

}  // namespace symsum::activation
