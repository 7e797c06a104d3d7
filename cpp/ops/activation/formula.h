// The activations in ATen ops: for devices and dtypes with no kernel, and for compilers to fuse.
//
// Each is `stay(x) + R(cross(x))`, where `R` moves every channel to its partner.
#pragma once

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/copy.h>
#include <ATen/ops/where.h>

#include "../../support/tensors.h"
#include "spec.h"

namespace symsum::activation::formula {

using at::Tensor;

struct Parts {
  Tensor stay;
  Tensor cross;
};

inline bool adjacent(const Spec& spec) { return spec.rule == SYMSUM_RULE_MAXMIN && spec.a != 0; }

/// `R`, or with `back` its inverse.
inline Tensor roll(const Spec& spec, const Tensor& x, bool back = false) {
  if (x.dim() == 0) return x;
  const int64_t axis = axis_of(spec.traits().op, x, spec.dim);
  const c10::SymInt half = x.sym_size(axis) / 2;
  if (adjacent(spec)) {
    return x.unflatten_symint(axis, {half, 2}).flip(axis + 1).flatten(axis, axis + 1);
  }
  // Inductor makes faster code of a flip than of a roll, but run eagerly it is the slower.
  if (!is_plain(x) && TORCH_GUARD_OR_FALSE((x.sym_size(axis) % 2).sym_eq(0))) {
    return x.unflatten_symint(axis, {2, half}).flip(axis).flatten(axis, axis + 1);
  }
  return x.roll_symint({back ? -half : half}, {axis});
}

/// Where `maxmin` exchanges an element with its partner.
inline Tensor swaps(const Spec& spec, const Tensor& x) {
  const int64_t axis = axis_of(spec.traits().op, x, spec.dim);
  const c10::SymInt channels = x.sym_size(axis);
  Tensor channel = at::arange(c10::Scalar(channels), x.options().dtype(at::kLong));
  for (int64_t later = axis + 1; later < x.dim(); ++later) channel = channel.unsqueeze(-1);
  const Tensor first =
      adjacent(spec) ? channel.remainder(2) == 0 : channel < c10::Scalar(channels / 2);
  const Tensor larger = spec.b != 0 ? first : first.logical_not(), partner = roll(spec, x);
  const Tensor high = at::where(larger, x, partner), low = at::where(larger, partner, x);
  return (low <= high).logical_not() & (high == high);
}

inline Tensor only(const Tensor& where, const Tensor& value) { return at::where(where, value, 0); }
inline Tensor unless(const Tensor& where, const Tensor& value) {
  return at::where(where, 0, value);
}

inline Parts parts(const Spec& spec, const Tensor& x) {
  switch (spec.rule) {
    case SYMSUM_RULE_SYMSUM:
      return {x.clamp_min(0), x.clamp_max(0)};
    case SYMSUM_RULE_SOFT_SYMSUM: {
      // As in the kernel: `at::softplus` overflows under a large threshold.
      const Tensor rounding = (x.abs() * -spec.a).exp().log1p() / spec.a;
      const auto softplus = [&](const Tensor& z) {
        return at::where(z * spec.a > spec.b, z, z.clamp_min(0) + rounding);
      };
      return {softplus(x), -softplus(-x)};
    }
    case SYMSUM_RULE_SOFTSHRINK_HARDTANH: {
      const Tensor clamped = x.clamp(-1, 1);
      return {clamped, (x - clamped) * spec.a};
    }
    case SYMSUM_RULE_MAXMIN: {
      const Tensor swap = swaps(spec, x);
      return {unless(swap, x), only(swap, x)};
    }
  }
  TORCH_CHECK(false, spec.traits().op, " has no formula");
}

/// `by` times the first derivatives of the two parts.
inline Parts slopes(const Spec& spec, const Tensor& x, const Parts& by) {
  switch (spec.rule) {
    case SYMSUM_RULE_SYMSUM:
      return {unless(x < 0, at::where(x == 0, by.stay * 0.5, by.stay)),
              unless(x > 0, at::where(x == 0, by.cross * 0.5, by.cross))};
    case SYMSUM_RULE_SOFT_SYMSUM: {
      const auto slope = [&](const Tensor& z) { return at::where(z > spec.b, 1, z.sigmoid()); };
      return {by.stay * slope(x * spec.a), by.cross * slope(x * -spec.a)};
    }
    case SYMSUM_RULE_SOFTSHRINK_HARDTANH:
      return {only(x.abs() < 1, by.stay), only(x.abs() > 1, by.cross * spec.a)};
    case SYMSUM_RULE_MAXMIN: {
      const Tensor swap = swaps(spec, x);
      return {unless(swap, by.stay), only(swap, by.cross)};
    }
  }
  TORCH_CHECK(false, spec.traits().op, " has no formula for its slopes");
}

/// `by` times the second derivatives of the two parts of the one smooth rule.
inline Parts bends(const Spec& spec, const Tensor& x, const Parts& by) {
  const Tensor z = x * spec.a, bend = z.sigmoid() * (-z).sigmoid() * spec.a;
  return {by.stay * unless(z > spec.b, bend), by.cross * unless(-z > spec.b, -bend)};
}

/// `result` with the dtype and strides that the kernels would give it.
inline Tensor like(const Tensor& x, const Tensor& result) {
  const Tensor output = allocate_like(x);
  // A compiler's graph must not mutate, and it optimises the copy away.
  if (!is_plain(result)) return at::copy(output, result);
  const bool alike = result.dtype() == output.dtype() && result.strides() == output.strides();
  return alike ? result : output.copy_(result);
}

using Derivative = Parts (*)(const Spec&, const Tensor&, const Parts&);

inline Tensor forward(const Spec& spec, const Tensor& x) {
  const auto [stay, cross] = parts(spec, widen(x));
  return like(x, stay + roll(spec, cross));
}

inline Tensor vjp(const Spec& spec, const Tensor& grad, const Tensor& x, Derivative of) {
  const Tensor wide = widen(grad);
  const auto [stay, cross] = of(spec, widen(x), {wide, roll(spec, wide, /*back=*/true)});
  return stay + cross;
}

inline Tensor jvp(const Spec& spec, const Tensor& tangent, const Tensor& x, Derivative of) {
  const Tensor wide = widen(tangent);
  const auto [stay, cross] = of(spec, widen(x), {wide, wide});
  return stay + roll(spec, cross);
}

}  // namespace symsum::activation::formula
